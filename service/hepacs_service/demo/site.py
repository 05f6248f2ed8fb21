"""A throwaway installation: `hepacs serve` on a temporary folder, with the stand-in PACS as its peer."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import select

from hepacs.cli.terminal import spinner
from hepacs.domain.errors import HepacsError, InputError
from hepacs.imaging.dicom.instances import read_instances
from hepacs.settings import Settings, load_settings
from hepacs.store import accounts
from hepacs.store.database import Database
from hepacs.store.tables import DeliveryStatus, Job
from hepacs_service.demo.pacs import AE_TITLE, StandInPacs
from hepacs_service.demo.ports import HOST, free_port, is_listening

T = TypeVar("T")


def _settings_text(pacs_port: int, arterial_only: bool) -> str:
    return f"""\
data_dir = "data"

[listener]
port = {free_port()}
min_free_disk_mb = 100

[console]
port = {free_port()}

[intake]
quiet_seconds = 1
patience_seconds = 5

[[peers]]
ae_title = "{AE_TITLE}"
host = "{HOST}"
port = {pacs_port}
arterial_only = {str(arterial_only).lower()}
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

    def send(self, files: list[Path]) -> list[str]:
        """Have the PACS send the files. Gives a sentence for each that was not stored."""
        instances, problems = read_instances(files)
        if not any(instance.is_image for instance in instances):
            raise InputError(". ".join(["There is no CT or MR image to send", *problems[:1]]) + ".")
        port = self.settings.listener.port
        with spinner(f"PACS sends {len(instances):,} objects by C-STORE"):
            self.wait_for(lambda: is_listening(port))
            return problems + self.pacs.send(instances, port)

    def finished_jobs(self) -> list[int] | None:
        """None while one is still being analysed or delivered."""
        with self.database.read() as session:
            jobs = session.scalars(select(Job).order_by(Job.id)).all()
            if not jobs:
                raise HepacsError("None of the files was stored, so there is nothing to analyse.")
            states = {each.status for job in jobs for result in job.results for each in result.deliveries}
            is_busy = any(job.due_at for job in jobs) or DeliveryStatus.PENDING in states
            return None if is_busy else [job.id for job in jobs]

    def login_link(self, page: str) -> str:
        """Signs in to the console once, as an admin who exists only here."""
        with self.database.write() as session:
            user = accounts.add(session, "demo", accounts.UserRole.ADMIN, "Demo User")
            return f"{accounts.login_link(session, user, self.settings.console.url)}&next={page}"


@contextmanager
def throwaway_site(*, arterial_only: bool) -> Iterator[Site]:
    # The environment may name a real site's database, which a demonstration must never reach.
    for name in [name for name in os.environ if name.upper().startswith("HEPACS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="hepacs-demo-") as folder, closing(StandInPacs()) as pacs:
        config = Path(folder, "hepacs.toml")
        config.write_text(_settings_text(pacs.port, arterial_only))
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
                pacs.close()  # The service would wait for a transfer that Ctrl-C broke off.
                service.terminate()
                with spinner("Stopping"):
                    service.wait()
