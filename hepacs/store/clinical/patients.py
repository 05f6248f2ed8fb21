"""Finding, merging, correcting and erasing patients."""

from collections.abc import Iterable

from sqlalchemy import delete, or_, select, text, update
from sqlalchemy.orm import Session

from hepacs.clinical.header import identity_from_text
from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.errors import InputError
from hepacs.store import jobs
from hepacs.store.base import batches
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.tables import Study


def lock(session: Session) -> None:
    """One writer of clinical data at a time, until the transaction ends. SQLite allows only one anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(text("SELECT pg_advisory_xact_lock(hashtext('hepacs clinical data'))"))


def survivor_of(session: Session, patient: Patient) -> Patient:
    return session.get_one(Patient, patient.merged_into) if patient.merged_into else patient


def identity_of(session: Session, patient: Patient) -> PatientIdentity:
    survivor = survivor_of(session, patient)
    return PatientIdentity(patient.patient_id, patient.issuer, survivor.birth_date, survivor.sex)


def of_study(study: Study) -> PatientIdentity:
    return identity_from_text(study.patient_id, study.issuer, study.birth_date, study.sex)


def with_identifier(session: Session, patient_id: str) -> list[Patient]:
    """Under any issuer."""
    return list(session.scalars(select(Patient).filter_by(patient_id=patient_id).order_by(Patient.id)))


def named(session: Session, patient_id: str, issuer: str | None, local_issuer: str) -> PatientIdentity:
    """The one patient on record whom a person means by an ID and, perhaps, an issuer."""
    found = [identity_of(session, each) for each in with_identifier(session, patient_id)]
    if issuer is not None:
        found = [each for each in found if each.matches(PatientIdentity(patient_id, issuer), local_issuer)]
    if not found:
        raise InputError("There is no clinical data under this patient ID. Leading zeros count.")
    if not all(each.matches(other, local_issuer) for each in found for other in found):
        raise InputError(f"Name one of this ID's issuers: {', '.join(repr(each.issuer) for each in found)}.")
    return found[0]


def same_person(session: Session, identity: PatientIdentity, local_issuer: str) -> list[Patient]:
    """The records that match the identity, and all that merges have joined to them."""
    found: dict[int, Patient] = {}
    wanted = [identity]
    while wanted:
        name = wanted.pop()
        for patient in with_identifier(session, name.patient_id):
            if patient.id not in found and name.matches(identity_of(session, patient), local_issuer):
                joined = _joined(session, [patient.merged_into or patient.id])
                found |= {each.id: each for each in joined}
                wanted += [identity_of(session, each) for each in joined if each is not patient]
    return list(found.values())


def reissue(session: Session, survivors: Iterable[int]) -> None:
    """Rerun prediction for the scans under any identifier of these patients."""
    if patient_ids := {each.patient_id for batch in batches(survivors) for each in _joined(session, batch)}:
        jobs.reissue_for_patients(session, patient_ids)


def merge_patients(session: Session, survivor: PatientIdentity, retired: PatientIdentity) -> None:
    """From now on both identifiers name one patient, with the survivor's birth date and sex."""
    lock(session)
    staying, gone = (_find_or_add(session, each) for each in (survivor, retired))
    target, source = survivor_of(session, staying), survivor_of(session, gone)
    joins = target is not source
    if not joins and gone is source and staying is not gone:
        target, staying.merged_into = staying, None  # The same two, merged the other way round before.
    if target is not source:
        target.birth_date, target.sex = target.birth_date or source.birth_date, target.sex or source.sex
        session.flush()
        in_source = or_(Patient.id == source.id, Patient.merged_into == source.id)
        session.execute(update(Patient).where(in_source).values(merged_into=target.id))
        session.execute(update(StoredObservation).filter_by(patient=source.id).values(patient=target.id))
    if take_traits(target, survivor) or joins:
        reissue(session, [target.id])


def correct_identity(session: Session, identity: PatientIdentity, local_issuer: str = "") -> None:
    """Take the birth date and sex from the system that registers patients, for one who is on record."""
    lock(session)
    survivors = [each for each in same_person(session, identity, local_issuer) if not each.merged_into]
    reissue(session, [each.id for each in survivors if take_traits(each, identity)])


def take_traits(patient: Patient, identity: PatientIdentity) -> bool:
    """Overwrite those traits that the identity knows, and say whether that changed any."""
    traits = identity.birth_date or patient.birth_date, identity.sex or patient.sex
    if traits == (patient.birth_date, patient.sex):
        return False
    patient.birth_date, patient.sex = traits
    return True


def erase_patient(session: Session, identity: PatientIdentity, local_issuer: str = "") -> int:
    """Delete the patient under all merged identifiers, with every version of every value, and count those."""
    lock(session)
    ids = [each.id for each in same_person(session, identity, local_issuer)]
    reissue(session, ids)
    values = delete(StoredObservation).where(StoredObservation.patient.in_(ids))
    erased = session.connection().execute(values).rowcount
    session.execute(delete(Patient).where(Patient.id.in_(ids)))
    return erased


def _joined(session: Session, survivors: list[int]) -> list[Patient]:
    either = or_(Patient.id.in_(survivors), Patient.merged_into.in_(survivors))
    return list(session.scalars(select(Patient).where(either).order_by(Patient.id)))


def _find_or_add(session: Session, identity: PatientIdentity) -> Patient:
    identity.check_storable()
    key = {"patient_id": identity.patient_id, "issuer": identity.issuer}
    if (patient := session.scalar(select(Patient).filter_by(**key))) is None:
        session.add(patient := Patient(**key))
        session.flush()
    return patient
