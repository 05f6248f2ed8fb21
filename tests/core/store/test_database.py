import pytest
from sqlalchemy import text

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store.database import Database
from scripts.new_migration import missing_migration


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
