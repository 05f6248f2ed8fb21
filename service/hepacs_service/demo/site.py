"""A throwaway installation: `hepacs serve` on a temporary folder, with the stand-in PACS as its peer."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from hepacs.errors import HepacsError
from hepacs.settings import Settings, load_settings
from hepacs.store import accounts
from hepacs.store.database import Database
from hepacs_service.demo.pacs import AE_TITLE, HOST, StandInPacs

T = TypeVar("T")

_SETTINGS = """\
data_dir = "data"

[listener]
port = {port}
min_free_disk_mb = 100

[console]
port = {console_port}

[intake]
quiet_seconds = 1
patience_seconds = 5

[[peers]]
ae_title = "{pacs}"
host = "{host}"
port = {pacs_port}
arterial_only = {arterial_only}
"""


@dataclass(frozen=True)
class Site:
    config: Path
    settings: Settings
    database: Database
    pacs: StandInPacs
    service: subprocess.Popen[bytes]

    @property
    def folder(self) -> Path:
        return self.config.parent

    def wait_for(self, condition: Callable[[], T | None]) -> T:
        while not (value := condition()):
            if self.service.poll() is not None:
                raise HepacsError(f"The service stopped:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.1)
        return value

    def login_link(self, page: str) -> str:
        """Signs in to the console once, as an admin who exists only here."""
        with self.database.write() as session:
            user = accounts.add(session, "demo", accounts.UserRole.ADMIN, "Demo User")
            return f"{accounts.login_link(session, user, self.settings.console.url)}&next={page}"

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.settings.listener.port)) == 0


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def throwaway_site(*, arterial_only: bool) -> Iterator[Site]:
    # The environment may name a real site's database, which a demonstration must never reach.
    for name in [name for name in os.environ if name.upper().startswith("HEPACS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="hepacs-demo-") as folder, closing(StandInPacs()) as pacs:
        config = Path(folder, "hepacs.toml")
        values = {"pacs": AE_TITLE, "host": HOST, "pacs_port": pacs.port, "port": _free_port()}
        values["console_port"] = _free_port()
        config.write_text(_SETTINGS.format(arterial_only=str(arterial_only).lower(), **values))
        settings = load_settings(config)
        database = Database(settings)
        command = [sys.executable, "-m", "hepacs", "serve", "--config", str(config)]
        with (
            Path(folder, "log").open("wb") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as service,
        ):
            try:
                yield Site(config, settings, database, pacs, service)
            finally:
                service.terminate()
