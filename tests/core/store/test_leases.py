from concurrent.futures import ThreadPoolExecutor

import pytest

from hepacs.domain.errors import InputError
from hepacs.settings import Settings, Worker
from hepacs.store import jobs, leases
from hepacs.store.base import after
from hepacs.store.database import Database
from hepacs.store.tables import Job, JobStatus, Study


@pytest.fixture
def database(tmp_path, database_url):
    return Database(Settings(data_dir=tmp_path, database_url=database_url))


def add(database, name, due_in=-1, **columns):
    with database.write() as session:
        study = Study(study_instance_uid=name, patient_id=name, sender="PACS")
        session.add(job := Job(study=study, status=JobStatus.QUEUED, due_at=after(due_in), **columns))
    return job.id


def claim(database, seconds=60, queues=("gpu", "cpu")):
    with database.write() as session:
        return leases.claim(session, queues, seconds)


def free_lapsed(database):
    with database.write() as session:
        return [job.status for job in leases.free_lapsed(session, Worker())]


def may_commit(database, claim):
    with database.write() as session:
        return leases.release(session, claim) is not None


def test_live_scans_go_before_backfill_and_then_the_longest_waiting(database):
    backfill, later = add(database, "a", -30, backfill=True), add(database, "b", -10)
    earlier, _ = add(database, "c", -20), add(database, "not due", 60)
    assert [claim(database).job_id for _ in range(3)] == [earlier, later, backfill]
    assert claim(database) is None


def test_a_worker_claims_only_from_its_queues(database):
    job = add(database, "a", queue="cpu")
    assert claim(database, queues=["gpu"]) is None
    assert claim(database, queues=["cpu"]).job_id == job


def test_workers_that_are_notified_at_once_never_share_a_job(database):
    added = [add(database, str(number)) for number in range(10)]
    with ThreadPoolExecutor(6) as workers:
        claims = list(workers.map(lambda _: claim(database), range(24)))
    assert sorted(each.job_id for each in claims if each) == added


def test_a_worker_that_resumes_late_cannot_commit(database):
    add(database, "a")
    stalled = claim(database, seconds=-1)
    assert free_lapsed(database) == [JobStatus.QUEUED]
    second = claim(database)
    assert not may_commit(database, stalled)
    assert may_commit(database, second)


def test_a_renewed_lease_does_not_lapse(database):
    add(database, "a")
    held = claim(database, seconds=-1)
    with database.write() as session:
        leases.renew(session, held, 60)
    assert free_lapsed(database) == [] and may_commit(database, held)


def test_work_on_inputs_that_have_since_changed_is_dropped_and_done_again(database):
    job = add(database, "a")
    first = claim(database)
    with database.write() as session:
        jobs.reissue_for_patients(session, ["a"])
    assert claim(database) is None
    assert not may_commit(database, first)
    assert claim(database).job_id == job


def test_a_job_that_keeps_killing_its_worker_is_parked_until_retried(database):
    job = add(database, "a")
    fates = [claim(database, seconds=-1) and free_lapsed(database) for _ in range(3)]
    assert fates == [[JobStatus.QUEUED], [JobStatus.QUEUED], [JobStatus.PARKED]]
    assert claim(database) is None
    with database.write() as session:
        jobs.retry(session, job)
    assert claim(database).job_id == job


def test_a_cancelled_job_stays_stopped(database):
    job = add(database, "a")
    running = claim(database)
    with database.write() as session:
        jobs.inputs_changed(jobs.cancel(session, job), JobStatus.RECEIVING, "gpu")
    assert not may_commit(database, running) and claim(database) is None


@pytest.mark.parametrize("job_id", [0, 7, 10**30])
def test_an_unknown_job_is_named(database, job_id):
    with pytest.raises(InputError, match=f"no job {job_id}"), database.read() as session:
        jobs.get(session, job_id)
