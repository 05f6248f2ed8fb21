"""Merging two patients, undoing that, and changing a patient's identifier."""

from dataclasses import replace
from itertools import product

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.errors import InputError
from hepacs.store.base import now
from hepacs.store.clinical import patients
from hepacs.store.clinical.reading import current_versions
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.tables import Study


def merge_patients(
    session: Session, survivor: PatientIdentity, retired: PatientIdentity, local_issuer: str = ""
) -> None:
    """From now on both identifiers name one patient. Raises InputError if birth date or sex differ."""
    patients.lock(session)
    # Each spelling of its issuer is merged, so that undoing the merge finds every value again.
    spellings = [each.issuer for each in _records(session, retired, local_issuer)]
    for issuer in dict.fromkeys([retired.issuer, *spellings]):
        target, changed = _join(session, survivor, replace(retired, issuer=issuer), local_issuer)
        if changed:
            patients.reissue(session, [target.id])


def change_identifier(
    session: Session, new: PatientIdentity, old: PatientIdentity, local_issuer: str = ""
) -> None:
    """Move a patient's data to `new`. Unlike after a merge, `old` then finds nothing: it may be another's."""
    if old.matches(new, local_issuer):
        return
    patients.lock(session)
    for record in _records(session, old, local_issuer):
        target, _ = _join(session, new, PatientIdentity(record.patient_id, record.issuer), local_issuer)
        successor = _find_or_add(session, new).id
        session.execute(update(StoredObservation).filter_by(sent_for=record.id).values(sent_for=successor))
        session.execute(update(Patient).filter_by(merged_via=record.id).values(merged_via=successor))
        session.execute(delete(Patient).filter_by(id=record.id))
        patients.reissue(session, [target.id])


def unmerge_patient(session: Session, retired: PatientIdentity, local_issuer: str = "") -> int:
    """Undo the merge of `retired`, which gets back the values that came under its identifier.

    Releases 0.1 and 0.2 did not record which those are. Such values are withdrawn from both, and counted.
    Raises InputError if the identifier was not merged into another.
    """
    patients.lock(session)
    leaving = [each for each in _records(session, retired, local_issuer) if each.merged_into]
    if not leaving:
        raise InputError("This patient ID was not merged into another. Name the ID that the merge retired.")
    unknown = 0
    for record in leaving:
        survivor, ids = patients.survivor_of(session, record).id, [record.id]
        for row_id in ids:  # Grows by those that were merged into it before.
            via = select(Patient.id).filter_by(merged_via=row_id, merged_into=survivor)
            ids += set(session.scalars(via)) - set(ids)
        before = [each for *_, each in current_versions(session, [survivor])]
        session.execute(update(Patient).where(Patient.id.in_(ids[1:])).values(merged_into=record.id))
        record.merged_into = record.merged_via = None
        values = update(StoredObservation).filter_by(patient=survivor)
        session.execute(values.where(StoredObservation.sent_for.in_(ids)).values(patient=record.id))
        unassigned = values.filter_by(sent_for=None, replaced_at=None).values(replaced_at=now())
        unknown += session.connection().execute(unassigned).rowcount
        for owner in (survivor, record.id):
            own = {each for *_, each in current_versions(session, [owner])}
            patients.reissue(session, [owner], [each for each in before if each not in own])
    return unknown


def unlink_patients(
    session: Session, one: PatientIdentity, other: PatientIdentity, local_issuer: str = ""
) -> None:
    """Make sure that two identifiers name two patients."""
    for name, partner in ((other, one), (one, other)):
        own = _records(session, name, local_issuer)
        partners = {each.survivor_id for each in _records(session, partner, local_issuer)}
        if any(each.merged_into in partners for each in own):
            unmerge_patient(session, name, local_issuer)


def _join(
    session: Session, survivor: PatientIdentity, retired: PatientIdentity, local_issuer: str
) -> tuple[Patient, bool]:
    """Gives the record that holds the data, and whether a report may change."""
    # The message is the register's word on the survivor, and comes before what is on record.
    stated = survivor.birth_date and survivor.sex
    ours = [survivor, *([] if stated else _on_record(session, survivor, local_issuer))]
    for one, other in product(ours, [retired, *_on_record(session, retired, local_issuer)]):
        if trait := one.conflict_with(other):
            raise InputError(f"the two patients differ in {trait}; if they are one, correct that first")
    staying, gone = (_find_or_add(session, each) for each in (survivor, retired))
    target, source = (patients.survivor_of(session, each) for each in (staying, gone))
    joins = target is not source
    if not joins and gone is source and staying is not gone:
        # The same two, merged the other way round before.
        target, staying.merged_into, staying.merged_via = staying, None, None
    if target is not source:
        target.birth_date, target.sex = target.birth_date or source.birth_date, target.sex or source.sex
        source.merged_via = staying.id
        session.flush()
        in_source = or_(Patient.id == source.id, Patient.merged_into == source.id)
        session.execute(update(Patient).where(in_source).values(merged_into=target.id))
        session.execute(update(StoredObservation).filter_by(patient=source.id).values(patient=target.id))
    return target, patients.take_traits(target, survivor) or joins


def _on_record(session: Session, name: PatientIdentity, local_issuer: str) -> list[PatientIdentity]:
    """Who the clinical data says the patient is. Where there is none, the scans say it."""
    known = [patients.identity_of(session, each) for each in _records(session, name, local_issuer)]
    if any(each.birth_date and each.sex for each in known):
        return known
    scans = map(patients.of_study, session.scalars(select(Study).filter_by(patient_id=name.patient_id)))
    return known + [each for each in scans if _may_match(name, each.issuer, local_issuer)]


def _records(session: Session, name: PatientIdentity, local_issuer: str) -> list[Patient]:
    found = patients.with_identifier(session, name.patient_id)
    return [each for each in found if _may_match(name, each.issuer, local_issuer)]


def _may_match(name: PatientIdentity, issuer: str, local_issuer: str) -> bool:
    """A merge names no birth date for the retired ID, so a missing issuer cannot be settled by one."""
    return len({(each or local_issuer).casefold() for each in (name.issuer, issuer)} - {""}) < 2


def _find_or_add(session: Session, identity: PatientIdentity) -> Patient:
    identity.check_storable()
    key = {"patient_id": identity.patient_id, "issuer": identity.issuer}
    if (patient := session.scalar(select(Patient).filter_by(**key))) is None:
        session.add(patient := Patient(**key))
        session.flush()
    return patient
