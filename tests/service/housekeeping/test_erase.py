"""Erasure leaves nothing of its patient, and everything of the others."""

import json

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.errors import HepacsError, InputError
from hepacs.imaging.files import write_mask
from hepacs.store import jobs, pending_deletions
from hepacs.store.base import Base
from hepacs.store.clinical.patients import merge_patients
from hepacs.store.clinical.tables import Patient, StoredObservation
from hepacs.store.retraction import retract
from hepacs_service.commands.erase import app
from hepacs_service.housekeeping.routine import housekeeping
from hepacs_workers.jobs import attempt
from hepacs_workers.jobs.worker import work_on_next_job
from hepacs_workers.phantom import liver_phantom
from tests.support.servers import wait_for
from tests.support.site import SMALL


def erase(site, *arguments):
    arguments = [*map(str, arguments), "--json", "--config", str(site.config)]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def add_study(site, uid, **patient):
    return site.admit(site.versions.images[:1], StudyInstanceUID=uid, **patient)


def traces_of(site, *texts):
    """The files and tables that hold any of the texts."""
    files = [path for path in site.settings.data_dir.rglob("*") if path.is_file()]
    found = [path for path in files if any(text.encode() in path.read_bytes() for text in texts)]
    with site.database.read() as session:
        dumps = {
            name: str(session.execute(select(table)).all()) for name, table in Base.metadata.tables.items()
        }
    return found + [name for name, dump in dumps.items() if any(text in dump for text in texts)]


def write(path, text="PHANTOM-1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_patient_is_erased_under_every_id_and_from_every_place(quiet_site, database_url):
    site = quiet_site(database_url=database_url)
    site.publish()
    add_study(site, "1.2.2", PatientID="EARLIER-ID")
    add_study(site, "1.2.3", PatientID="OTHER", PatientName="Other^Person")
    site.admit(site.versions.images[1:2], StudyInstanceUID="1.2.3")  # into the other patient's study
    with site.database.write() as session:
        merge_patients(session, PatientIdentity("PHANTOM-1"), PatientIdentity("EARLIER-ID"))
        blank = {"comparator": "", "standing": "final", "reference": "", "of_scan": False, "source": "lab"}
        session.add(
            StoredObservation(patient=session.scalar(select(func.min(Patient.id))), variable="afp", **blank)
        )
    write(site.settings.job_dir(1) / "stages" / "mask.npz")
    write(site.settings.corrections_dir / "ct" / "imagesTr" / "job_1.nii.gz")
    others = write(site.settings.corrections_dir / "ct" / "imagesTr" / "job_13.nii.gz", "another's")
    identifiers = "PHANTOM-1", "EARLIER-ID", "Phantom^Generated"
    assert len(traces_of(site, *identifiers)) > 10

    with pytest.raises(InputError, match="would erase jobs: 1, 2;"):
        erase(site, "--patient", "PHANTOM-1")
    assert erase(site, "--patient", "PHANTOM-1", "--yes") == {"jobs": [1, 2], "clinical_values": 1}
    assert traces_of(site, *identifiers) == []
    assert [job["patient_id"] for job in site.jobs()] == ["OTHER"]
    assert others.exists() and len(list(site.settings.spool_dir.rglob("*.dcm"))) == 1
    with pytest.raises(InputError, match="holds nothing"):
        erase(site, "--patient", "PHANTOM-1", "--yes")


def test_an_id_that_two_hospitals_use_needs_its_issuer(quiet_site):
    site = quiet_site()
    add_study(site, "1.2.1", PatientID="7", IssuerOfPatientID="NORTH")
    add_study(site, "1.2.2", PatientID="7", IssuerOfPatientID="SOUTH")
    add_study(site, "1.2.3", PatientID="007", IssuerOfPatientID="SOUTH")
    with pytest.raises(InputError, match='"NORTH", "SOUTH"'):
        erase(site, "--patient", "7", "--yes")
    assert erase(site, "--patient", "7", "--issuer", "south", "--yes")["jobs"] == [2]
    assert erase(site, "--job", 3, "--yes")["jobs"] == [3]
    assert [job["id"] for job in site.jobs()] == [1]


def test_an_erasure_that_stopped_halfway_is_finished_by_the_next(quiet_site, monkeypatch):
    site = quiet_site()
    site.publish()

    def fail(_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as broken, pytest.raises(HepacsError, match="Permission denied"):
        broken.setattr(pending_deletions, "remove", fail)
        erase(site, "--job", 1, "--yes")
    assert site.jobs() == [] and traces_of(site, "PHANTOM-1")
    with pytest.raises(InputError, match="no job 1"):
        erase(site, "--job", 1, "--yes")
    assert traces_of(site, "PHANTOM-1") == []


def test_a_running_worker_commits_nothing_and_what_it_still_writes_is_deleted(quiet_site, study, monkeypatch):
    site = quiet_site()
    site.admit(study)
    mask = site.config.with_name("mask.nii.gz")
    write_mask(liver_phantom(**SMALL)[1], mask)
    with site.database.write() as session:
        jobs.add_mask(session, jobs.retry(session, 1), mask, site.settings)
    write_files = attempt.write_files

    def erase_first(*arguments):
        erase(site, "--patient", "PHANTOM-1", "--yes")
        write_files(*arguments)

    monkeypatch.setattr(attempt, "write_files", erase_first)
    while site.jobs():
        assert work_on_next_job(site.settings, site.database)
    assert list(site.settings.corrections_dir.rglob("*.nii.gz"))
    assert add_study(site, "1.2.2", PatientID="NEXT", PatientName="Next") == 2
    with housekeeping(site.settings, site.database):
        wait_for(lambda: not list(site.settings.corrections_dir.rglob("*.nii.gz")), "the deletion")
    assert not site.settings.job_dir(1).exists()
    assert traces_of(site, "PHANTOM-1") == []


def test_a_retraction_that_has_not_gone_out_is_not_erased_by_accident(quiet_site, new_peer):
    with quiet_site(peers=[new_peer().as_peer(outputs=["seg"])]).running() as site:
        site.publish()
        site.delivered()
    site.do(retract)
    with pytest.raises(InputError, match="has not reached PACS"):
        erase(site, "--job", 1, "--yes")
    assert erase(site, "--job", 1, "--yes", "--force")["jobs"] == [1]
