"""Work is begun on a notification from the database, never on a poll."""

import os
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import wait
from unittest.mock import patch

import pytest
from sqlalchemy import text

from hepacs.settings import Settings
from hepacs.store import leases
from hepacs.store.base import after, now
from hepacs.store.database import Database
from hepacs.store.notifications import Work
from hepacs.store.tables import Delivery, DeliveryStatus, Job, JobStatus, StoredResult, Study
from hepacs_service.background import on_work_due, repeating
from tests.support.servers import wait_for


def new_job(due_at=None):
    study = Study(study_instance_uid="1.2.3", patient_id="A", sender="PACS")
    return Job(study=study, status=JobStatus.QUEUED, due_at=due_at)


def is_notified(listener, seconds):
    if notified := bool(wait([listener.fileno()], seconds)):
        listener.drain()
    return notified


@contextmanager
def watched(database):
    """Gives the moments at which the step ran, from when it listens."""
    moments = []

    def recording(name, step, seconds):
        return repeating(name, step, seconds) if name != "Step" else nullcontext(step)

    with (
        patch("hepacs_service.background.repeating", recording),
        on_work_due(database, Work.JOBS, {"Step": lambda: moments.append(now())}),
    ):
        wait_for(lambda: moments, "it to listen", 60)
        yield moments


@pytest.fixture
def database(tmp_path, database_url):
    return Database(Settings(data_dir=tmp_path, database_url=database_url))


def test_each_kind_of_work_is_announced_by_its_commit_and_nothing_else_is(database):
    with database.listening(Work.JOBS) as jobs, database.listening(Work.OUTBOX) as outbox:
        with database.write() as session:
            session.add(new_job(now()))
            session.flush()
            assert not is_notified(jobs, 0.1)
        assert is_notified(jobs, 60) and not is_notified(outbox, 0)
        with database.write() as session:
            claim = leases.claim(session, ["gpu"], 60)
        with database.write() as session:
            job = leases.release(session, claim)
            leases.settle(job, JobStatus.DONE, None)
            seg = Delivery(destination="PACS", file="seg.dcm", status=DeliveryStatus.PENDING)
            fields = {"version": 1, "status": "done", "is_current": True, "fingerprint": "", "folder": ""}
            job.results.append(StoredResult(**fields, document={}, deliveries=[seg]))
        assert is_notified(outbox, 60)
        with database.write() as session:
            session.get(Delivery, seg.id).unanswered = True
        assert not is_notified(outbox, 0.1) and not is_notified(jobs, 0)


def test_work_that_was_put_off_is_begun_when_it_comes_due(database):
    with watched(database) as moments:
        with database.write() as session:
            session.add(job := new_job(after(0.5)))
        wait_for(lambda: moments[-1] >= job.due_at, "the step", 60)
    assert len(moments) < 6


def test_it_listens_again_after_postgresql_has_dropped_the_connection(tmp_path, postgres_server):
    database = Database(Settings(data_dir=tmp_path, database_url=postgres_server.new_database()))
    listener = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    with watched(database) as moments:
        with database.write() as session:
            assert session.scalar(text(f"SELECT pg_terminate_backend(pid) {listener}"))
        wait_for(lambda: len(moments) == 2, "a new connection", 60)
        with database.write() as session:
            session.add(new_job(now()))
        wait_for(lambda: len(moments) > 2, "the step", 60)


def test_a_folder_that_takes_no_pipe_is_named_and_stops_nothing(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(os, "mkfifo", refuse)
    database = Database(Settings(data_dir=tmp_path))
    with watched(database), database.write() as session:
        session.add(new_job(now()))
    assert "no named pipe" in caplog.text


def test_a_pipe_that_a_copy_turned_into_a_file_is_not_always_readable(tmp_path):
    (tmp_path / "broker").mkdir()
    (tmp_path / "broker" / Work.JOBS).touch()
    with Database(Settings(data_dir=tmp_path)).listening(Work.JOBS) as listener:
        assert not is_notified(listener, 0)
