"""The patients of the job database."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.clinical.header import identity_from_text
from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.selection import HEADER
from hepacs.domain.errors import InputError
from hepacs.domain.result import Result, Status
from hepacs.settings import Settings
from hepacs.store import jobs
from hepacs.store.clinical import patients, record_of_result
from hepacs.store.clinical.reading import current_versions
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.database import Database
from hepacs.store.tables import Job, JobStatus, StoredResult, Study
from hepacs_export.cohorts.history import NO_OPERATION, History, LeftOut, Omissions, PastScan

_TREATED = ("operation", "operation_date", "treatment")
_OTHER_ISSUER = "an operation is recorded for this patient ID under another issuer; see clinical.local_issuer"
_Scans = dict[frozenset[int], list[PastScan[int]]]
"""By the rows in `patients` that hold the person's data."""


def existing_database(settings: Settings) -> Database:
    """Opening one that is not there would create it, and then report that it holds nobody."""
    if not (settings.database_url or settings.data_dir.exists()):
        raise InputError(f"There is no job database in {settings.data_dir}. Name the settings with --config.")
    return Database(settings)


@dataclass(frozen=True)
class StoredArchive:
    """A scan's content is the number of its job."""

    session: Session
    settings: Settings

    def histories(self, omissions: Omissions) -> list[History[int]]:
        """Those who were treated. The others, most of a large site, are counted without a query for each."""
        issuer, treated = self.settings.clinical.local_issuer, self._treated()
        treated_ids = {each.patient_id for each in treated}
        scans: _Scans = defaultdict(list)
        others: dict[tuple[object, str], list[str]] = defaultdict(list)
        query = select(Job.id, Study.date, Study.patient_id, Study.issuer, Study.birth_date, Study.sex)
        for job_id, date, *texts in self.session.execute(query.join(Study).order_by(Job.id)).all():
            scan = PastScan(identity := identity_from_text(*texts), date, f"job {job_id}", job_id)
            if identity.patient_id in treated_ids and (
                own := patients.same_person(self.session, identity, issuer)
            ):
                scans[frozenset(each.merged_into or each.id for each in own)].append(scan)
            else:
                others[identity.patient_id or job_id, (identity.issuer or issuer).casefold()].append(
                    scan.place
                )
        for (patient_id, _), places in others.items():
            omissions.add(
                ", ".join(places), LeftOut(_OTHER_ISSUER if patient_id in treated_ids else NO_OPERATION)
            )
        scanned = {owner for owners in scans for owner in owners}
        unscanned = {each.merged_into or each.id for each in treated} - scanned
        scans |= {frozenset([owner]): [] for owner in sorted(unscanned)}
        return [self._history(owners, own) for owners, own in _joined(scans).items()]

    def read(self, scan: PastScan[int]) -> tuple[Result, ClinicalRecord]:
        """The current result, and the clinical data that holds for its scan today."""
        job = jobs.get(self.session, scan.content)
        if job.current is None:
            raise LeftOut("the scan has no result", job.reason or job.status)
        if job.status is JobStatus.CANCELLED and not job.current.retracted_at:
            raise LeftOut("the job was cancelled")
        result, clinical = standing(job.current), self.settings.clinical
        record = record_of_result(self.session, job.study, result, clinical)
        # The images, and their headers, may be long gone.
        return result, record.filled_with(each for each in result.inputs if each.source == HEADER)

    def _treated(self) -> list[Patient]:
        owners = select(StoredObservation.patient).where(
            StoredObservation.variable.in_(_TREATED), StoredObservation.replaced_at.is_(None)
        )
        query = select(Patient).where(func.coalesce(Patient.merged_into, Patient.id).in_(owners))
        return list(self.session.scalars(query))

    def _history(self, owners: frozenset[int], scans: list[PastScan[int]]) -> History[int]:
        known = [patients.identity_of(self.session, self.session.get_one(Patient, owner)) for owner in owners]
        observations = [each for *_, each in current_versions(self.session, sorted(owners))]
        return History(scans, observations, known, f"patient {known[0].patient_id}")


def _joined(scans: _Scans) -> _Scans:
    """With and without an issuer, two scans may match different records of one person."""
    shared = Counter(owner for owners in scans for owner in owners)
    joined: _Scans = {}
    for owners, own in scans.items():
        overlapping = any(shared[owner] > 1 for owner in owners)
        for other in [each for each in joined if each & owners] if overlapping else []:
            owners, own = owners | other, joined.pop(other) + own
        joined[owners] = own
    return joined


def standing(stored: StoredResult) -> Result:
    """Raises LeftOut unless it is a report that nobody has taken back."""
    if stored.retracted_at:
        raise LeftOut("the result was retracted")
    return finished(Result.model_validate(stored.document))


def finished(result: Result) -> Result:
    if result.status is not Status.DONE:
        raise LeftOut(f"the analysis ended in {result.status}", result.reason or "")
    return result
