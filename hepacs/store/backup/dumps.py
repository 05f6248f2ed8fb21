"""Each database's own way to be copied at one moment, and to be filled again."""

import os
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, inspect, text
from sqlalchemy.orm import Session

from hepacs.domain.errors import HepacsError
from hepacs.store.database import Database
from hepacs.system.durable import make_folder, sync


@contextmanager
def dumped(database: Database, dump: Path) -> Iterator[Session]:
    """Write the dump, and give a session that sees exactly what it holds. Writers are not held up."""
    dump.unlink(missing_ok=True)
    with database.read() as session:
        if database.file:
            session.execute(text("SELECT 1 FROM alembic_version"))  # the first read fixes the moment
            source = session.connection().connection.driver_connection
            assert source
            with closing(sqlite3.connect(dump)) as copy:
                source.backup(copy)
        else:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            snapshot = session.scalar(text("SELECT pg_export_snapshot()"))
            _run("pg_dump", database, "--format=custom", f"--snapshot={snapshot}", f"--file={dump}")
        yield session


def is_empty(database: Database) -> bool:
    if database.file:
        return not database.file.exists()
    with database.read() as session:
        return not inspect(session.connection()).get_table_names()


def load(database: Database, dump: Path) -> None:
    """Fill an empty database, whole or not at all."""
    if not database.file:
        _run("pg_restore", database, "--single-transaction", "--no-owner", "--no-privileges", str(dump))
        return
    make_folder(database.file.parent)
    draft = database.file.with_name(f".{database.file.name}.partial")
    shutil.copyfile(dump, draft)
    sync(draft)
    draft.rename(database.file)
    sync(database.file.parent)


def _run(program: str, database: Database, *arguments: str) -> None:
    if not shutil.which(program):
        raise HepacsError(
            f"{program} is not installed. Install PostgreSQL's client, of the server's version."
        )
    url = database.engine.url
    # Any user of the machine can read a command line, but not a process's environment.
    password = url.password or url.query.get("password")
    address = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    done = subprocess.run(
        [program, "--no-password", f"--dbname={address.difference_update_query(['password'])}", *arguments],
        env=os.environ | ({"PGPASSWORD": str(password)} if password else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        # The later lines may quote a row.
        raise HepacsError(done.stderr.partition("\n")[0] or f"{program} was stopped.")
