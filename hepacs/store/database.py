"""Connections to the job database, on SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session, sessionmaker

from hepacs.domain.errors import HepacsError, InputError
from hepacs.settings import Settings
from hepacs.store.notifications import PostgresListener, Work, announce_work
from hepacs.system.durable import make_folder
from hepacs.system.named_pipe import PipeReader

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
        """Open the site's database. Unless `as_found`, create its tables or bring them up to date."""
        self.engine = _engine(settings)
        self._writing = sessionmaker(
            self.engine.execution_options(hepacs_writes=True), expire_on_commit=False
        )
        self._pipes = settings.data_dir / "broker" if self.file else None
        announce_work(self._writing, self._pipes)
        if not as_found:
            make_folder(settings.data_dir)
            if self.revision() != newest_revision():
                self._upgrade()

    @property
    def file(self) -> Path | None:
        """SQLite's. None on PostgreSQL."""
        return Path(self.engine.url.database or "") if self.engine.dialect.name == "sqlite" else None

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
        with _reachable(), self._writing.begin() as session:
            yield session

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

    def _upgrade(self) -> None:
        # Alembic is slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with self.write() as session:
            if self.engine.dialect.name == "postgresql":
                # Service and workers may start together; SQLite's write lock does the same there.
                session.execute(text("SELECT pg_advisory_xact_lock(hashtext('hepacs migrations'))"))
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise HepacsError(f"The database was written by a newer hepacs: {error}") from error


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
        return create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 5}, **options)
    if url.get_backend_name() != "sqlite":
        raise InputError(f"database_url names {url.get_backend_name()}; hepacs runs on PostgreSQL or SQLite.")
    engine = create_engine(url, connect_args={"timeout": 20, "isolation_level": None}, **options)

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
