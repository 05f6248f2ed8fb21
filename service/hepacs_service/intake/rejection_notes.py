"""Acting on a PACS's rejection note (IHE Imaging Object Change Management)."""

from pathlib import Path

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage
from sqlalchemy.orm import Session

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.instances import read_instances, sop_class
from hepacs.store import identity, jobs, outbox, retraction
from hepacs.store.tables import Instance, Job, Role

# "Data Retention Policy Expired", 113039, says nothing against the images.
_REASONS = {
    "113001": "quality reasons",
    "113037": "patient safety reasons",
    "113038": "an incorrect modality worklist entry",
}


def read_rejection(header: Dataset) -> tuple[str, set[str]] | None:
    """The reason and the UIDs of the rejected objects, if this is a rejection note."""
    if sop_class(header) != KeyObjectSelectionDocumentStorage:
        return None
    try:
        titles = [each.get("CodeValue") for each in header.get("ConceptNameCodeSequence") or []]
        if not (reason := next((_REASONS[each] for each in titles if each in _REASONS), None)):
            return None
        # Other parts of the header refer to objects too, such as the procedure step.
        lists = [
            *header.get("CurrentRequestedProcedureEvidenceSequence", []),
            *header.get("ContentSequence", []),
        ]
        elements = (element for item in lists for element in item.iterall())
        uids = {
            str(each.value) for each in elements if each.keyword == "ReferencedSOPInstanceUID" and each.value
        }
    except Exception as error:  # pydicom has no one class for damaged input
        raise InputError("the key object selection is damaged") from error
    return reason, set(map(identity.storable, uids))


def apply_rejection(
    session: Session, job: Job, note: Instance, reason: str, uids: set[str], data_dir: Path
) -> None:
    """Take the objects out of the locked job's study. Those yet to come are dropped when they do."""
    objects = [each for each in jobs.instances(session, job, *Role) if each.sop_instance_uid in uids]
    session.add_all(
        Instance(
            series_id=note.series_id,
            transfer_id=note.transfer_id,
            sop_instance_uid=uid,
            role=Role.REJECTED,
            size=0,
        )
        for uid in uids - {each.sop_instance_uid for each in objects}
    )
    retraction.reject_objects(session, job, objects, f"PACS rejected the images for {reason}.")
    if (current := job.current) and not current.retracted_at:
        ours, _ = read_instances(
            data_dir / current.folder / each.file for each in outbox.delivered([current])
        )
        if any(each.header.SOPInstanceUID in uids for each in ours):
            retraction.withdraw(job)
            jobs.stop(job, f"PACS rejected the report for {reason}, so it was retracted everywhere.")
