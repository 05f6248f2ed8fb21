"""The Celery worker and its one task."""

import gc
import logging
import multiprocessing
import os
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from celery import signals
from celery.exceptions import SecurityWarning

from hepacs.domain.errors import GpuError
from hepacs.models.registry import Registry
from hepacs.settings import Settings
from hepacs.store import heartbeats, leases
from hepacs.store.base import now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.system.logs import describe
from hepacs_workers.jobs.broker import TASK, celery_app, notify_workers

log = logging.getLogger(__name__)

_RESTART_SECONDS = 10

# The analysis is imported inside functions. It is then loaded only in the pool's processes, after the
# fork, which CUDA and the inference libraries' thread pools would not survive.


def work_on_next_job(settings: Settings, database: Database) -> bool:
    """Says whether there was one."""
    from hepacs_workers.jobs.attempt import Attempt

    with database.write() as session:
        claim = leases.claim(session, settings.worker.queues, settings.worker.lease_seconds)
    if claim:
        with _renewing(claim, database, settings.worker.lease_seconds):
            Attempt(settings, database, claim).run()
    return claim is not None


@contextmanager
def _renewing(claim: leases.Claim, database: Database, seconds: float) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(seconds / 4):
            with suppress(DatabaseUnavailable), database.write() as session:
                leases.renew(session, claim, seconds)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _segmenter_device(settings: Settings) -> str:
    from hepacs_workers.stages.segment.engines import has_nvidia_driver
    from hepacs_workers.stages.segment.segmenter import Segmenters

    device = Segmenters.in_use(Registry(settings.models_dir), settings.worker).for_liver().device
    fell_back = device == "cpu" and settings.worker.device == "auto" and has_nvidia_driver()
    return heartbeats.FALLBACK if fell_back else device


def _warm_up(settings: Settings) -> str | None:
    """Gives the device on which it segments, if it does."""
    import hepacs_workers.jobs.attempt  # noqa: F401
    from hepacs.imaging import large_arrays
    from hepacs_workers import radiomics, writers

    large_arrays.use_folder(settings.data_dir)
    device = _segmenter_device(settings) if "gpu" in settings.worker.queues else None
    if "cpu" in settings.worker.queues:
        radiomics.warm_up()
        writers.warm_up()
    gc.collect()
    gc.freeze()  # a collection that walks all the libraries would stop a job for a tenth of a second
    log.info("Worker ready; %s.", f"it segments on {device}" if device else "it does not segment")
    return device


def _keep_beating(settings: Settings, database: Database, device: str | None) -> None:
    """Until the process is told to end. One thread both beats and leaves, so no beat can come last."""
    started_at, ending, thread = now(), threading.Event(), threading.current_thread()

    def end(**_: Any) -> None:
        ending.set()
        thread.join(5)

    signals.worker_process_shutdown.connect(end)
    while not ending.is_set():
        with suppress(DatabaseUnavailable), database.write() as session:
            heartbeats.beat(session, settings.worker.queues, device, started_at)
        ending.wait(heartbeats.BEAT_SECONDS)
    with suppress(DatabaseUnavailable), database.write() as session:
        heartbeats.leave(session)


def _restart_process() -> NoReturn:
    """Celery replaces a process that ends. It would catch an exception, and go on giving it jobs."""
    os._exit(1)


def run_worker(settings: Settings) -> int:
    """Work until SIGTERM, which lets the current job finish. Gives the exit status."""
    if settings.worker.device == "cuda" and "gpu" in settings.worker.queues:
        # In the pool, a failure would only make Celery start the process again.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as trial:
            trial.submit(_segmenter_device, settings).result()
    warnings.simplefilter("ignore", SecurityWarning)  # it advises an option that hepacs does not have
    if os.geteuid() == 0:
        log.warning("Running as root. For patients' data, give hepacs a user of its own.")
    database, app = Database(settings), celery_app(settings)
    database.engine.dispose()

    @app.task(name=TASK, shared=False)
    def claim_next_job() -> None:
        try:
            if work_on_next_job(settings, database):
                # A task for each job, so that the time limit is each job's own.
                notify_workers(app, settings.worker.queues[0])
        except DatabaseUnavailable as error:
            log.warning("%s", error)
        except GpuError as error:
            log.error("%s The job was given back, and this process starts again.", error)
            _restart_process()

    def start_process(**_: Any) -> None:
        try:
            device = _warm_up(settings)
        except Exception as error:
            log.exception("The worker cannot start, and will try again: %s", describe(error))
            time.sleep(_RESTART_SECONDS)
            _restart_process()
        threading.Thread(target=_keep_beating, args=(settings, database, device), daemon=True).start()

    signals.worker_process_init.connect(start_process)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    worker = app.Worker(
        queues=settings.worker.queues,
        concurrency=settings.worker.processes,
        pool="prefork",
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
