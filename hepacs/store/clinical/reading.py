"""From the database to the record of one scan."""

import datetime as dt
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from hepacs.clinical import selection
from hepacs.clinical.findings import OF_A_LESION, KnownStudy, index_lesion_of, is_finding, study_of
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import Observation, ResultStatus
from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.vocabulary.patient import FOLLOW_UP_VARIABLES
from hepacs.domain.result import Result
from hepacs.settings import Clinical
from hepacs.store import jobs
from hepacs.store.base import batches
from hepacs.store.clinical import patients
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.tables import Job, JobStatus, Study

ON_RECORD = "patient record"
UNMATCHED = (
    "a record has this patient ID, but only one side names an issuer and no birth date confirms the match; "
    "set clinical.local_issuer"
)
_OF_NO_SCAN = (
    "nothing shows that it was read from this scan; enter it here, or import it with the accession number"
)
_COLUMNS = StoredObservation.__table__.c[
    *("id", "patient", "variable", "number", "flag", "text"),
    *("source", "comparator", "taken", "standing", "reference", "issued"),
    *("of_scan", "placer", "study", "lesion"),
]

log = logging.getLogger(__name__)


def stored_record(
    session: Session,
    patient: PatientIdentity,
    scan_date: dt.date | None,
    settings: Clinical,
    study: Study | None = None,
    lesion: str | None = None,
) -> ClinicalRecord:
    """The values that hold for a scan. Raises NeedsReview on a conflict of birth date or sex.

    The findings are those of `study`, and of its `lesion` with this tracking UID. Without `study`, the scan
    is the patient's only one of that day with its index lesion, or else a new one.
    """
    own = patients.same_person(session, patient, settings.local_issuer)
    on_record = (patients.identity_of(session, each) for each in own)
    traits = selection.traits_at_scan(patient, on_record, scan_date, ON_RECORD)
    known, observations, unused = _observations(session, own), [], {}
    studies = _studies(session, patient, own, settings) if any(map(is_finding, known)) else {}
    if study is None and len(same_day := [each for each in studies.values() if each.date == scan_date]) == 1:
        study = session.get_one(Study, same_day[0].id)
        lesion = _index_lesion(study)
    this = _known(study)._replace(date=scan_date) if study else KnownStudy(0, scan_date)
    studies[this.id] = this
    for each in known:
        if not is_finding(each):
            observations.append(each)
        elif each.value is None:
            continue
        elif (owner := study_of(each, list(studies.values()), settings.window_days)) != this.id:
            unused[each.variable] = _OF_NO_SCAN if owner is None else "it was read from another scan"
        elif each.study == owner and each.lesion not in (None, lesion):
            unused[each.variable] = "it describes another lesion"
        else:
            observations.append(replace(each, study=owner))
    record = selection.select(observations, patient, scan_date, settings.window_days, traits, this.id)
    if not settings.local_issuer:
        unused |= dict.fromkeys(sorted(_unmatched(session, patient, own)), UNMATCHED)
    unused = {name: reason for name, reason in unused.items() if name not in record.values}
    return replace(record, unused=unused | dict(record.unused))


def record_of_result(
    session: Session, study: Study, result: Result | None, settings: Clinical
) -> ClinicalRecord:
    """What holds now for a result's scan and its index lesion. Raises as `stored_record` does."""
    day = result.source.date if result and result.source else study.date
    return stored_record(session, patients.of_study(study), day, settings, study, index_lesion_of(result))


def pin_findings(session: Session, study: Study, settings: Clinical) -> None:
    """Tie the findings that hold for a study to it, and to the index lesion of its current result.

    Call it before the study is analysed, so that they stay with the lesion that their reader was shown, and
    go when the study is erased.
    """
    patient = patients.of_study(study)
    own = patients.same_person(session, patient, settings.local_issuer)
    rows = current_versions(session, {each.survivor_id for each in own})
    if not (findings := {row_id: each for row_id, _, each in rows if is_finding(each)}):
        return
    patients.lock(session)
    studies = _studies(session, patient, own, settings) | {study.id: _known(study)}
    index = _index_lesion(study)
    for row_id, each in findings.items():
        lesion = index if each.variable in OF_A_LESION else None
        is_pinned = each.study == study.id and (each.lesion or not lesion)
        if not is_pinned and study_of(each, list(studies.values()), settings.window_days) == study.id:
            session.execute(
                update(StoredObservation).filter_by(id=row_id).values(study=study.id, lesion=lesion)
            )
            if each.study not in (None, study.id):
                jobs.reissue_for_patients(session, [session.get_one(Study, each.study).patient_id])


def stored_follow_up(session: Session, patient: PatientIdentity, local_issuer: str) -> ClinicalRecord:
    own, names = patients.same_person(session, patient, local_issuer), [v.name for v in FOLLOW_UP_VARIABLES]
    return selection.follow_up_of(_observations(session, own, StoredObservation.variable.in_(names)))


def observations_of_patient(
    session: Session, patient: PatientIdentity, local_issuer: str = ""
) -> list[Observation]:
    """All the patient's results in their order of arrival. A cancelled one has no value."""
    return _observations(session, patients.same_person(session, patient, local_issuer))


def current_versions(
    session: Session, owners: Iterable[int], *conditions: ColumnElement[bool], replaced: bool = False
) -> Iterator[tuple[int, int, Observation]]:
    """Each result's row, its patient's row, and its newest version, or else its `replaced` ones."""
    is_current = StoredObservation.replaced_at.is_(None)
    query = select(*_COLUMNS).where(~is_current if replaced else is_current, *conditions)
    for batch in batches(owners):
        of_batch = query.where(StoredObservation.patient.in_(batch)).order_by(StoredObservation.id)
        rows = session.connection().execute(of_batch)
        for row_id, owner, name, number, flag, text, source, bound, taken, status, *rest in rows:
            value = number if number is not None else flag if flag is not None else text
            yield row_id, owner, Observation(name, value, source, bound, taken, ResultStatus(status), *rest)


def _observations(
    session: Session, owners: list[Patient], *conditions: ColumnElement[bool]
) -> list[Observation]:
    survivors = {each.survivor_id for each in owners}
    return [observation for _, _, observation in current_versions(session, survivors, *conditions)]


def _studies(
    session: Session, patient: PatientIdentity, own: list[Patient], settings: Clinical
) -> dict[int, KnownStudy]:
    """The patient's liver studies, without those that a person has cancelled or retracted."""
    names = [patient, *(patients.identity_of(session, each) for each in own)]
    query = select(Study).join(Job).where(Job.status.not_in([JobStatus.SKIPPED, JobStatus.CANCELLED]))
    return {
        study.id: _known(study)
        for study in session.scalars(query.where(Study.patient_id.in_({each.patient_id for each in names})))
        if any(each.matches(patients.of_study(study), settings.local_issuer) for each in names)
    }


def _index_lesion(study: Study) -> str | None:
    """That of the last version with outlines, which is what a reader can have seen."""
    outlined = (each.document for each in reversed(study.job.results) if each.document.get("lesions"))
    return next((index_lesion_of(Result.model_validate(each)) for each in outlined), None)


def _known(study: Study) -> KnownStudy:
    return KnownStudy(study.id, study.date, {study.accession_number, study.study_instance_uid})


def _unmatched(session: Session, patient: PatientIdentity, own: list[Patient]) -> set[str]:
    """The variables of records that differ only by a missing issuer, and so may be this patient's."""
    doubtful = [each for each in patients.maybe_same_person(session, patient) if each not in own]
    if doubtful:
        if not own:
            for each in doubtful:
                patient.completed_by(patients.identity_of(session, each))  # raises on a conflict
        log.warning("Clinical data was not used: %s.", UNMATCHED)
    return {each.variable for each in _observations(session, doubtful)}
