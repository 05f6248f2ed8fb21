"""Whose a study is: what its headers say, and how a correction in PACS reaches it."""

from typing import Any

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.clinical.header import identity_of, scan_date_of
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import MANUFACTURER
from hepacs.imaging.dicom.elements import items, string
from hepacs.imaging.dicom.instances import read_instances, sop_class
from hepacs.imaging.dicom.lengths import lengths_in
from hepacs.imaging.dicom.syntaxes import IMAGE_CLASSES, SEGMENTATION_CLASSES
from hepacs.imaging.segment_labels import OTHER, label_of_name
from hepacs.settings import Settings
from hepacs.store import jobs, pending_deletions, retraction
from hepacs.store.base import batches
from hepacs.store.tables import Instance, Job, Role, Study

LONGEST_TEXT = 256
_CORRECTABLE = {"patient_name": "PatientName", "accession_number": "AccessionNumber", "date": "StudyDate"}


def storable(text: str) -> str:
    """PostgreSQL stores no NUL, and indexes no long text."""
    return text.replace("\0", "")[:LONGEST_TEXT]


def study_columns(header: Dataset) -> dict[str, Any]:
    """What a header says of its patient and study, by column of `Study`."""
    keywords = {
        "patient_id": "PatientID",
        "patient_name": "PatientName",
        "birth_date": "PatientBirthDate",
        "sex": "PatientSex",
        "accession_number": "AccessionNumber",
    }
    texts = {column: storable(header_text(header, keyword)) for column, keyword in keywords.items()}
    return texts | {"issuer": storable(identity_of(header).issuer), "date": scan_date_of(header)}


def columns_of(study: Study) -> dict[str, Any]:
    names = ("patient_id", "issuer", "birth_date", "sex", *_CORRECTABLE)
    return {name: getattr(study, name) for name in names}


def are_two_patients(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """An attribute that only one side has contradicts nothing, unless it is the patient ID."""
    if one["patient_id"] != other["patient_id"] or {one["sex"], other["sex"]} == {"M", "F"}:
        return True  # Many devices write the sex "O" where they do not know it.
    return any(one[name] and other[name] and one[name] != other[name] for name in ("issuer", "birth_date"))


def corrections(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """The name, accession number and date where `later` has others. Letter case and padding do not count."""

    def plain(value: object) -> str:
        return str(value).rstrip("^= ").casefold()

    return {
        name: later[name]
        for name in _CORRECTABLE
        if later[name] and plain(later[name]) != plain(earlier[name])
    }


def correct(job: Job, values: dict[str, Any]) -> None:
    """Take `corrections` into a locked job, whose reports bear them even if only some images came again."""
    review: dict[str, Any] = {"misfiled": False} | job.review
    header = dict(review.get("corrected_header", {}))
    for name, value in corrections(columns_of(job.study), dict.fromkeys(_CORRECTABLE) | values).items():
        if job.current:
            review["misnamed_result"] = job.current.id
            review["misfiled"] |= name == "accession_number"
        setattr(job.study, name, value)
        header[_CORRECTABLE[name]] = f"{value:%Y%m%d}" if name == "date" else value
    job.review = review | {"corrected_header": header}


def replace(job: Job, columns: dict[str, Any]) -> None:
    """Give a locked job's study another identity. It must hold no image or report under the old one."""
    for name, value in columns.items():
        setattr(job.study, name, value)
    job.review = job.review | {"corrected_header": {}}


def role_of(header: Dataset, *, trusted_for_corrections: bool) -> Role:
    """Of a sound object that contradicts nothing."""
    if (sop_class(header) in SEGMENTATION_CLASSES and _may_be_a_correction(header)) or lengths_in(header):
        return Role.MASK if trusted_for_corrections else Role.OFFERED_MASK
    return Role.IMAGE if sop_class(header) in IMAGE_CLASSES else Role.OTHER


def _may_be_a_correction(seg: Dataset) -> bool:
    """Not if another product made it with no person, or if it outlines only other organs."""
    segments = items(seg, "SegmentSequence")
    makers = [
        header_text(seg, "Manufacturer"),
        *(header_text(each, "SegmentAlgorithmName") for each in segments),
    ]
    is_automatic = all(string(each, "SegmentAlgorithmType") == "AUTOMATIC" for each in segments)
    is_from_ours = any(MANUFACTURER in each.casefold() for each in makers)
    is_elsewhere = all(label_of_name(header_text(each, "SegmentLabel")) == OTHER for each in segments)
    return not segments or not (is_elsewhere or (is_automatic and not is_from_ours))


def keep_last(session: Session, job_id: int, settings: Settings) -> None:
    """Settle a conflict for the images that came last. A `jobs.retry` then reports on them.

    If they name another patient, the study becomes that patient's: its reports are retracted, and its earlier
    images go. Raises InputError if the job holds no such images.
    """
    job = jobs.get(session, job_id, lock=True)
    conflicts = jobs.instances(session, job, Role.CONFLICT)
    # A person may think better of having kept the first.
    conflicts = conflicts or [each for each in jobs.instances(session, job, Role.DISMISSED) if each.problem]
    rows = {settings.data_dir / each.path: each for each in conflicts if each.path}
    sound = [each for each in read_instances(rows)[0] if not each.defect]
    if not (images := [each for each in sound if each.is_image]):
        raise InputError(
            f"No later images conflict with those of job {job_id}.{_moved_to(session, conflicts)}"
        )
    columns = study_columns(images[-1].header)
    accepted = {
        rows[each.path]: role_of(each.header, trusted_for_corrections=False)
        for each in sound
        if not are_two_patients(study_columns(each.header), columns)
    }
    if are_two_patients(columns_of(job.study), columns):
        retraction.withdraw(job)
        pending_deletions.schedule_training_copy(session, job.id)  # it is filed by patient
        earlier = jobs.instances(session, job, Role.IMAGE, Role.REFUSED, Role.OTHER)
        pending_deletions.delete_objects(session, earlier)
        replace(job, columns)
    for row in conflicts:
        row.role = Role.DISMISSED
    _supersede(session, job, {row.sop_instance_uid: row for row in accepted})
    for row, role in accepted.items():
        row.role, row.problem = role, None
    job.chosen = None


def _supersede(session: Session, job: Job, accepted: dict[str, Instance]) -> None:
    """Remove the earlier objects with these UIDs, also from a study out of which PACS has moved them."""
    moved: dict[int, list[Instance]] = {}
    for batch in batches(accepted):
        for other in session.scalars(select(Instance).where(Instance.sop_instance_uid.in_(batch))).all():
            study = other.series.study
            if study is job.study and other is not accepted[other.sop_instance_uid]:
                pending_deletions.delete_objects(session, [other])
            elif are_two_patients(columns_of(study), columns_of(job.study)):
                moved.setdefault(study.job.id, []).append(other)
    for other_id, objects in sorted(moved.items()):
        other_job = jobs.get(session, other_id, lock=True)
        retraction.reject_objects(session, other_job, objects, f"The images have moved to job {job.id}.")


def _moved_to(session: Session, conflicts: list[Instance]) -> str:
    """Images that came again in another study are that job's to accept."""
    uids = [each.sop_instance_uid for each in conflicts[-1:]]
    query = select(Instance).filter_by(role=Role.CONFLICT).where(Instance.path.is_not(None))
    copy = session.scalar(query.where(Instance.sop_instance_uid.in_(uids)).limit(1))
    return (
        f" They came in another study: keep the last ones in job {copy.series.study.job.id}." if copy else ""
    )
