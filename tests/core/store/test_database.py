import importlib
import pkgutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

import hepacs.store
from hepacs.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store.base import Base
from hepacs.store.database import Database


def test_the_migrations_build_exactly_the_tables_in_the_code(tmp_path, database_url):
    for module in pkgutil.iter_modules(hepacs.store.__path__):
        importlib.import_module(f"hepacs.store.{module.name}")
    with Database(Settings(data_dir=tmp_path, database_url=database_url)).read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []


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
