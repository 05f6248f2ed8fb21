import os

import pytest
from sqlalchemy import event, text

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store import leases, sqlite_safety
from hepacs.store.backup.making import back_up
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.tables import Study
from scripts.new_migration import missing_migration
from tests.support.servers import pgbouncer


def test_the_migrations_build_exactly_the_tables_in_the_code(tmp_path, database_url):
    database = Database(Settings(data_dir=tmp_path, database_url=database_url))
    assert missing_migration(database).as_diffs() == []


def test_a_database_from_a_later_release_is_left_alone(tmp_path):
    with Database(Settings(data_dir=tmp_path)).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(HepacsError, match="newer hepacs"):
        Database(Settings(data_dir=tmp_path))


@pytest.mark.parametrize("url", ["hunter2", "mysql://user:hunter2@127.0.0.1/jobs"])
def test_an_unusable_url_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(InputError, match="database_url") as error:
        Database(Settings(data_dir=tmp_path, database_url=url))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ("ALTER ROLE {0} RESET ALL", "owner of its database"),
        ("ALTER ROLE {0} SET default_transaction_read_only = on", "primary server"),
    ],
)
def test_a_role_that_cannot_write_is_told_what_it_needs(tmp_path, postgres_server, change, remedy):
    url = postgres_server.new_database()
    role = url.rpartition("/")[2]
    with Database(Settings(data_dir=tmp_path, database_url=url), as_found=True).write() as session:
        session.execute(text(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC"))
        session.execute(text(change.format(role)))
    with pytest.raises(HepacsError, match=remedy):
        Database(Settings(data_dir=tmp_path, database_url=url.replace("hepacs@", f"{role}@")))


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "hepacs.db").write_text("Not a database. " * 100)
    with pytest.raises(HepacsError, match="not a database"):
        Database(Settings(data_dir=tmp_path))


def test_no_commit_can_meet_the_checkpoint_after_another(tmp_path, monkeypatch):
    first, second = (Database(Settings(data_dir=tmp_path)) for _ in range(2))
    monkeypatch.setattr(sqlite_safety, "LOCK_WAIT_SECONDS", 0)
    refused = []

    def try_to_write(_):
        """SQLite's own lock is free by now."""
        with pytest.raises(DatabaseUnavailable, match="locked"), second.write():
            pass
        with pytest.raises(DatabaseUnavailable, match="locked"):
            second.empty_journal()
        refused.append(True)

    with first.write() as session:
        session.add(Study(study_instance_uid="1", patient_id="A", sender="PACS"))
        event.listen(session, "after_commit", try_to_write)
    assert refused and second.empty_journal() and not (tmp_path / "hepacs.db-wal").stat().st_size
    assert not first.file.stat().st_mode & 0o007


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_sqlite_is_refused_on_a_network_disk(tmp_path, monkeypatch, kind):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    line = f"36 35 {os.major(device)}:{os.minor(device)} / /srv rw shared:1 - {{}} files:/hepacs rw\n"
    monkeypatch.setattr(sqlite_safety, "_MOUNTS", mounts)
    mounts.write_text(line.format(kind))
    with pytest.raises(InputError, match="network disk"):
        Database(Settings(data_dir=tmp_path / "data"))
    assert not (tmp_path / "data").exists()
    mounts.write_text(line.format("ext4") + f"37 35 99:99 / /other rw - {kind} files:/other rw\n")
    assert Database(Settings(data_dir=tmp_path / "data")).revision()


def test_root_may_not_leave_its_files_in_another_user_s_site(tmp_path, monkeypatch):
    (tmp_path / "spool").mkdir()
    if os.geteuid() == 0:
        os.chown(tmp_path / "spool", 10001, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(InputError, match="Run this as its user"):
        Database(Settings(data_dir=tmp_path))


def test_behind_pgbouncer_every_claim_works_and_no_dump_spoils_its_connections(tmp_path, postgres_server):
    with pgbouncer(postgres_server) as port:
        url = postgres_server.new_database().replace(f":{postgres_server.port}/", f":{port}/")
        settings = Settings(data_dir=tmp_path / "data", database_url=url)
        workers = [Database(settings) for _ in range(3)]
        with pytest.raises(HepacsError, match="connection pooler"):
            back_up(settings, tmp_path / "backup")
        for database in workers * 20:
            with database.write() as session:
                assert leases.claim(session, ["gpu"], 60) is None
        for database in workers:
            database.engine.dispose()
