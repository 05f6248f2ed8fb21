"""A site's past: results in the job database, made without any images."""

import datetime as dt
import uuid

from hepacs.clinical.table import read_clinical_table
from hepacs.domain.result import Result, Status
from hepacs.store.clinical import store_rows
from hepacs.store.tables import Job, JobStatus, StoredResult, Study
from tests.support.cases import scan


def reported(patient_id, date, features=None, says=None, **about):
    """The result of a scan, issued on its day. `about` is as for `cases.scan`; `says` adds fields."""
    evidence = scan(features=features, date=date, **about)
    fields = {
        "status": Status.DONE,
        "created_at": dt.datetime.combine(date or dt.date.today(), dt.time(12)).astimezone(),
        "patient_id": patient_id,
        "source": evidence.source,
        "mask_source": "model",
        "mask_evidence": evidence.mask_evidence,
        "radiomics": evidence.features,
        **evidence.measurements.model_dump(exclude={"criteria"}),
    }
    return Result(**fields | (says or {}))


def add_scans(site, scans, **study):
    """A job for each result, or for each list of one scan's versions."""
    with site.database.write() as session:
        for versions in (each if isinstance(each, list) else [each] for each in scans):
            last = versions[-1]
            known = {"patient_id": last.patient_id, "date": last.source.date, "sender": "PACS"} | study
            job = Job(study=Study(study_instance_uid=f"2.25.{uuid.uuid4().int}", **known))
            job.status = JobStatus(last.status)
            job.results = [
                StoredResult(
                    version=number,
                    status=result.status,
                    is_current=result is last,
                    fingerprint="",
                    folder="nowhere",
                    document=result.model_dump(mode="json"),
                    created_at=result.created_at,
                )
                for number, result in enumerate(versions, 1)
            ]
            session.add(job)


def add_clinical(site, *lines):
    """Import a table, given line by line."""
    table = site.config.with_name("clinical.csv")
    table.write_text("\n".join(lines))
    with site.database.write() as session:
        assert not store_rows(session, read_clinical_table(table)).faults
