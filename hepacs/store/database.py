"""Connections to the job database, on SQLite or PostgreSQL."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session, sessionmaker

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store import sqlite_safety
from hepacs.store.backup import dumps
from hepacs.store.notifications import PostgresListener, Work, announce_work
from hepacs.system.durable import make_folder
from hepacs.system.named_pipe import PipeReader

log = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).parent / "migrations"
# The drivers class these with mistakes in a statement, but they are for an admin to mend.
_REMEDIES = {
    "42501": ". Make the role in database_url the owner of its database.",
    "25006": ". database_url must name the primary server, not a standby.",
    "SQLITE_NOTADB": ". Check data_dir, or restore a backup.",
    "SQLITE_CORRUPT": ". Restore a backup.",
}


class DatabaseUnavailable(HepacsError):
    """The database is down, locked or full. The same work may succeed later."""


class Database:
    def __init__(self, settings: Settings, *, as_found: bool = False) -> None:
        """Open the site's database. Unless `as_found`, also `prepare` it, and raise as that does.

        `read` and `write` raise DatabaseUnavailable while it is down, locked or full.
        """
        self._settings, self.engine = settings, _engine(settings)
        self.file = dumps.sqlite_file(self.engine)
        """SQLite's. None on PostgreSQL."""
        self._writing = sessionmaker(
            self.engine.execution_options(hepacs_writes=True), expire_on_commit=False
        )
        self._pipes = settings.data_dir / "broker" if self.file else None
        announce_work(self._writing, self._pipes)
        if not as_found:
            self.prepare()

    def prepare(self, *, copy: bool = True) -> None:
        """Create the tables, or copy the database and bring them up to date.

        Raises HepacsError, with nothing changed, where using or upgrading it would not be safe.
        """
        spool = self._settings.spool_dir
        if os.geteuid() == 0 and spool.exists() and (owner := spool.stat().st_uid):
            raise InputError(
                f"The service cannot use root's files. Run this as its user: sudo -u '#{owner}' ..."
            )
        if self.file:
            sqlite_safety.refuse_network_disk(self.file)
        make_folder(self._settings.data_dir)
        if self.revision() != newest_revision():
            self._upgrade(copy)

    def revision(self) -> str | None:
        """The last migration that it has had. None if it holds nothing of hepacs."""
        if self.file and not self.file.exists():  # connecting would create it
            return None
        with self.read() as session:
            if not inspect(session.connection()).has_table("alembic_version"):
                return None
            return session.scalar(text("SELECT version_num FROM alembic_version"))

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, durable when the block ends."""
        with _reachable(), self._sole_writer(), self._writing.begin() as session:
            yield session

    def empty_journal(self) -> bool:
        """Move SQLite's write-ahead log into the database, and cut it off. False if a reader prevented it."""
        if not self.file:
            return True
        with _reachable(), self._sole_writer(), closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not cursor.fetchall()[0][0]

    def _sole_writer(self) -> ExitStack:
        lock = ExitStack()
        try:
            if self.file:
                lock.enter_context(sqlite_safety.sole_writer(self.file))
        except OSError as error:
            raise DatabaseUnavailable(f"The database cannot be used: {error.strerror or error}") from error
        return lock

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _reachable(), Session(self.engine) as session:
            yield session

    @contextmanager
    def listening(self, work: Work) -> Iterator[PipeReader | PostgresListener]:
        """Gives what becomes readable when a commit has made such work."""
        with _reachable():
            listener = PipeReader(self._pipes / work) if self._pipes else PostgresListener(self.engine, work)
            with closing(listener):
                yield listener

    def _upgrade(self, copy: bool) -> None:
        # Alembic is slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config

        if self.file and not self.file.exists():
            make_folder(self.file.parent)
            self.file.touch(0o640)
        with self.write() as session:
            if self.engine.dialect.name == "postgresql":
                # Service and workers may start together; SQLite's write lock does the same there.
                session.execute(text("SELECT pg_advisory_xact_lock(hashtext('hepacs migrations'))"))
            if (revision := self.revision()) == newest_revision():
                return
            if revision and revision > newest_revision():
                raise HepacsError(f"The database was written by a newer hepacs, at revision {revision}.")
            if revision and is_serving(self._settings):
                raise HepacsError(
                    "An earlier release of `hepacs serve` is using the database. Stop it first."
                )
            if revision and copy:
                self._copy_before_upgrade(revision)
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    def _copy_before_upgrade(self, revision: str) -> None:
        try:
            with self.read() as session:
                copy = dumps.write_upgrade_copy(session, self._settings, revision)
        except (HepacsError, OSError, sqlite3.Error) as error:
            raise HepacsError(
                f"The database was not upgraded, as it could not be copied first: {str(error).rstrip('.')}. "
                "If you have a backup, run: hepacs db upgrade --no-copy"
            ) from error
        log.warning("Upgrading the database. It was copied to %s.", copy)


def is_serving(settings: Settings) -> bool:
    if not settings.service_lock.exists():
        return False
    try:
        with FileLock(settings.service_lock, timeout=0):
            return False
    except Timeout:
        return True


def newest_revision() -> str:
    """Migrations are files named 0001_what.py, in order."""
    return max(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, PoolTimeout) as error:
        cause = getattr(error, "orig", error)
        remedy = _REMEDIES.get(getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", ""), "")
        if not (remedy or isinstance(error, OperationalError | InterfaceError | PoolTimeout)):
            raise
        first_line = str(cause).partition("\n")[0]
        raise DatabaseUnavailable(f"The database cannot be used: {first_line}{remedy}") from error


def _engine(settings: Settings) -> Engine:
    url = URL.create("sqlite", database=str(settings.data_dir / "hepacs.db"))
    if settings.database_url:
        try:
            url = make_url(settings.database_url.get_secret_value())
        except (ArgumentError, ValueError):
            raise InputError("database_url must look like postgresql://user:password@host/name.") from None
    # Parameters hold patient identifiers, which must not reach a log by way of an exception.
    options: dict[str, Any] = {"hide_parameters": True, "max_overflow": 40}
    if url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg")
        # A prepared statement belongs to one server connection, and a pooler hands out any.
        arguments = {"connect_timeout": 5, "prepare_threshold": None}
        return create_engine(url, pool_pre_ping=True, connect_args=arguments, **options)
    if url.get_backend_name() != "sqlite":
        raise InputError(f"database_url names {url.get_backend_name()}; hepacs runs on PostgreSQL or SQLite.")
    engine = create_engine(
        url, connect_args={"timeout": sqlite_safety.LOCK_WAIT_SECONDS, "isolation_level": None}, **options
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # SQLite has no row locks, so a writer takes the whole database before it reads.
        writes = connection.get_execution_options().get("hepacs_writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
