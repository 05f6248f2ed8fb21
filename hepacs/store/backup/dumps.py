"""Each database's own way to be copied at one moment, and to be filled again."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, inspect, text
from sqlalchemy.orm import Session

from hepacs.domain.errors import HepacsError
from hepacs.settings import Settings
from hepacs.system.durable import make_folder, sync

UPGRADE_COPY_DAYS = 30
_UPGRADE_COPIES = "before-upgrade"


def sqlite_file(engine: Engine) -> Path | None:
    return Path(engine.url.database or "") if engine.dialect.name == "sqlite" else None


def write(session: Session, dump: Path) -> None:
    """`session` must be unused, and then sees exactly what the dump holds. Writers are not held up."""
    dump.unlink(missing_ok=True)
    engine = session.get_bind().engine
    if sqlite_file(engine):
        session.execute(text("SELECT 1 FROM alembic_version"))  # the first read fixes the moment
        with closing(sqlite3.connect(dump)) as copy:
            _driver(session).backup(copy)
    else:
        session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        _refuse_pooler(session)
        snapshot = session.scalar(text("SELECT pg_export_snapshot()"))
        _run("pg_dump", engine.url, "--format=custom", f"--snapshot={snapshot}", f"--file={dump}")


def write_upgrade_copy(session: Session, settings: Settings, revision: str) -> Path:
    """Migrations change no file, so the database alone is the way back."""
    make_folder(folder := settings.data_dir / _UPGRADE_COPIES)
    draft, copy = folder / ".partial", folder / f"revision-{revision}"
    try:
        write(session, draft)
        sync(draft)
        draft.replace(copy)
    finally:
        draft.unlink(missing_ok=True)
    sync(folder)
    return copy


def remove_upgrade_copies(settings: Settings, older_than_days: float = 0) -> None:
    """They hold patients, whom an erasure cannot take out of them."""
    for copy in (settings.data_dir / _UPGRADE_COPIES).glob("*"):
        if not older_than_days or copy.stat().st_mtime < time.time() - older_than_days * 86400:
            copy.unlink(missing_ok=True)


def is_empty(engine: Engine) -> bool:
    return not file.exists() if (file := sqlite_file(engine)) else not inspect(engine).get_table_names()


def load(engine: Engine, dump: Path) -> None:
    """Fill an empty database, whole or not at all."""
    if not (file := sqlite_file(engine)):
        with Session(engine) as session:
            _refuse_pooler(session)
        _run("pg_restore", engine.url, "--single-transaction", "--no-owner", "--no-privileges", str(dump))
        return
    make_folder(file.parent)
    draft = file.with_name(f".{file.name}.partial")
    draft.touch(0o640)
    shutil.copyfile(dump, draft)
    sync(draft)
    draft.rename(file)
    sync(file.parent)


def _driver(session: Session) -> Any:
    return session.connection().connection.driver_connection


def _refuse_pooler(session: Session) -> None:
    """pg_dump and pg_restore empty their session's search_path, and a pooler would pass that session on."""
    # A pooler tells its clients a process number of its own making.
    if session.scalar(text("SELECT pg_backend_pid()")) != _driver(session).info.backend_pid:
        raise HepacsError(
            "A dump cannot go through a connection pooler. "
            "For this one command, let database_url name PostgreSQL itself."
        )


def _run(program: str, url: URL, *arguments: str) -> None:
    if not shutil.which(program):
        raise HepacsError(
            f"{program} is not installed. Install PostgreSQL's client, of the server's version."
        )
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
