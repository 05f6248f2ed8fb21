"""One row for each patient, from their last usable scan before the operation."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hepacs.cli.terminal import progress
from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.errors import InputError, NeedsReview
from hepacs.domain.result import ContrastKind, Modality, Result
from hepacs_export.cohorts.history import Content, History, LeftOut, Omissions, PastScan, commonest_first
from hepacs_export.cohorts.table import Cohort, CohortInfo, Outcome, Participant
from hepacs_workers.radiomics import default_settings
from hepacs_workers.stages.predict.eligibility import check_eligibility
from hepacs_workers.stages.predict.patient_inputs import PatientInputs, ScanEvidence
from hepacs_workers.stages.predict.table_model import contrast_kind

OLDEST = 90
"""Greater ages are so rare that they identify a patient, and are written as this bound."""


class Archive(Protocol[Content]):
    def histories(self, omissions: Omissions) -> list[History[Content]]: ...

    def read(self, scan: PastScan[Content]) -> tuple[Result, ClinicalRecord]:
        """A finished result, and the clinical data that holds for its scan. Raises LeftOut."""


@dataclass(frozen=True)
class Wanted:
    within_days: int
    modality: Modality | None = None
    contrast: ContrastKind | None = None
    every_resection: bool = False
    """Also those that the resection models leave out, or of unknown kind: a nomogram learns from them."""


class Kind(NamedTuple):
    """Features are comparable only among scans of one kind."""

    generated: bool
    modality: Modality
    contrast: ContrastKind

    def __str__(self) -> str:
        return f"{'generated ' if self.generated else ''}{self.modality} with {self.contrast} contrast"


@dataclass(frozen=True)
class Built:
    cohort: Cohort | None
    """None if everybody was left out."""
    omissions: Omissions
    masks: dict[str, int]
    """The patients in the cohort, by who drew their mask."""
    unused: dict[str, int]
    """For each variable, the patients in the cohort whose recorded value does not hold for their scan."""


class _Row(NamedTuple):
    patient: Participant
    mask: str


def build_cohort(archive: Archive[Content], wanted: Wanted) -> Built:
    """Of the kinds of scan that `wanted` allows, the cohort takes the one that most patients had."""
    omissions = Omissions()
    offers: list[tuple[str, dict[Kind, _Row | LeftOut]]] = []
    for history in progress("Reading patients", archive.histories(omissions)):
        try:
            offers.append((history.whereabouts, _last_of_each_kind(history, archive, wanted)))
        except LeftOut as why:
            omissions.add(history.whereabouts, why)
    usable = Counter(kind for _, offer in offers for kind, row in offer.items() if isinstance(row, _Row))
    kind = max(sorted(usable), key=lambda each: (not each.generated, usable[each]), default=None)
    rows = []
    for whereabouts, offer in offers:
        last_kind, row = (kind, offer[kind]) if kind in offer else next(iter(offer.items()))
        if isinstance(row, _Row) and last_kind == kind:
            rows.append(row)
        else:
            other = LeftOut(f"the scan is {last_kind}, and the cohort is {kind}")
            omissions.add(whereabouts, row if isinstance(row, LeftOut) else other)
    if kind is None:
        return Built(None, omissions, {}, {})
    info = CohortInfo(
        **kind._asdict(),
        radiomics_settings=default_settings(kind.modality).model_dump(),
        left_out=omissions.counts,
    )
    # In an order that tells nothing of IDs or dates, and is the same every time.
    patients = sorted((row.patient for row in rows), key=_digest)
    unused = commonest_first(name for patient in patients for name in patient.record.unused)
    return Built(Cohort(patients, info), omissions, commonest_first(row.mask for row in rows), unused)


def _last_of_each_kind(
    history: History[Content], archive: Archive[Content], wanted: Wanted
) -> dict[Kind, _Row | LeftOut]:
    """A scan that gave no report is passed over. One that rules the patient out is the last word."""
    resection = history.resection()
    if not (resection.outcome.operation or wanted.every_resection):
        raise LeftOut("the kind of operation is not recorded")
    found: dict[Kind, _Row | LeftOut] = {}
    unusable = []
    for scan in history.scans_before(resection.date, wanted.within_days):
        try:
            result, record = archive.read(scan)
            kind = _kind(result, wanted)
        except LeftOut as why:
            unusable.append(why)
        except (InputError, NeedsReview) as error:
            unusable.append(LeftOut("the scan, its mask or its clinical data cannot be used", str(error)))
        else:
            if kind not in found:
                try:
                    found[kind] = _row(result, record, resection.outcome, wanted)
                except LeftOut as why:
                    found[kind] = why
    if not found:
        raise unusable[0]
    return found


def _kind(result: Result, wanted: Wanted) -> Kind:
    source = result.source
    assert source
    kind = Kind(source.generated, source.modality, contrast_kind(source.modality, source.contrast))
    if wanted.modality not in (None, kind.modality) or wanted.contrast not in (None, kind.contrast):
        raise LeftOut(f"the scan is {kind}, which was not asked for")
    if kind.contrast == "unknown":
        raise LeftOut("the MR header names no contrast agent")
    return kind


def _row(result: Result, record: ClinicalRecord, outcome: Outcome, wanted: Wanted) -> _Row:
    scan = ScanEvidence.of(result)
    case = PatientInputs(record, scan)
    if (exclusions := check_eligibility(case).exclusions) and not wanted.every_resection:
        raise LeftOut(exclusions[0])
    if not scan.lesions:
        raise LeftOut("no lesion was found")
    if result.radiomics is None:
        raise LeftOut("the lesion is too small or too large for radiomics")
    if result.radiomics.settings != default_settings(scan.source.modality).model_dump():
        raise LeftOut("the radiomics were computed with other settings than today's; retry the job")
    # Without the scores, which training computes again, so that they follow any value mended in the table.
    values = dict(record.filled_with(scan.findings()).values)
    if (record.number("age") or 0) >= OLDEST:
        values["age"] = values["age"].model_copy(update={"value": float(OLDEST), "comparator": ">="})
    unused = {name: reason for name, reason in record.unused.items() if name not in values}
    mask = "a person" if result.mask_source == "person" else f"the segmenter ({result.mask_evidence})"
    return _Row(Participant(ClinicalRecord(None, values, unused), outcome, case.features), mask)


def _digest(patient: Participant) -> bytes:
    return hashlib.sha256(repr((patient.features, patient.outcome)).encode()).digest()
