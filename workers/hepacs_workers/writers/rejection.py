"""Retracting what was sent: the rejection note of IHE's Imaging Object Change Management."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path

from pydicom.dataset import Dataset

from hepacs.domain.errors import InputError
from hepacs.domain.identity import is_own_output
from hepacs.imaging.dicom.encoding import save
from hepacs_workers.writers import concepts, content, kinds
from hepacs_workers.writers.header import new_object, study_references
from hepacs_workers.writers.tid1500 import device_observer


def write_rejection_note(headers: Sequence[Dataset], target: Path) -> Path:
    """A Key Object Selection that tells an archive to hide these objects, for the patient's safety."""
    if len({header.get("StudyInstanceUID") for header in headers}) != 1:
        raise InputError("a rejection note retracts one or more objects, all of one study")
    # An archive may delete what a note names, so a scanner's image must never get into one.
    if not all(map(is_own_output, headers)):
        raise InputError("only objects that hepacs wrote can be retracted")
    children = [*device_observer(), *map(content.instance, headers)]
    note = {
        **new_object(kinds.REJECTION, headers[0], dt.datetime.now().astimezone()),
        **content.root(concepts.REJECTED_FOR_SAFETY, children, "2010"),
        "ReferencedPerformedProcedureStepSequence": [],
        "CurrentRequestedProcedureEvidenceSequence": [study_references(headers)],
    }
    return save(note, target)
