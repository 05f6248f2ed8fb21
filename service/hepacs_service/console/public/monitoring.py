"""Probes, and metrics for Prometheus."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.store.base import after, now
from hepacs.store.database import DatabaseUnavailable
from hepacs.store.heartbeats import FALLBACK
from hepacs.store.tables import Job, JobStatus
from hepacs_service.console.service_status import Spread, current_status, latencies, stage_times
from hepacs_service.console.state import ConsoleState, console_of

router = APIRouter(tags=["Monitoring"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive. Open without a login."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"description": "With the reasons"}})
def readyz(request: Request, response: Response) -> dict[str, object]:
    """A scan sent now would be stored and analysed. Open without a login."""
    console = console_of(request)
    try:
        with console.database.read() as session:
            problems = current_status(session, console).problems
    except DatabaseUnavailable:
        problems = ["The database cannot be used."]
    response.status_code = 503 if problems else 200
    return {"status": "not ready" if problems else "ok", "problems": problems}


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """Prometheus's text format. Open without a login."""
    return Response(generate_latest(_StoredMetrics(console_of(request))), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _StoredMetrics(Collector):
    """Read from the database at each scrape, so they cover the workers on every host."""

    def __init__(self, console: ConsoleState) -> None:
        self._console = console

    def collect(self) -> Iterator[Metric]:
        stored: list[Metric] = []
        with suppress(DatabaseUnavailable), self._console.database.read() as session:
            stored = list(_stored(session, self._console))
        yield _gauge("database_up", "Whether the database answered.", bool(stored))
        yield from stored
        left = {name: (end - now()).total_seconds() for name, end in self._console.certificates.items()}
        yield _gauge("certificate_expiry_seconds", "Until a certificate in use expires.", left, "setting")
        yield from ProcessCollector(pid=os.getppid, registry=None).collect()  # of `hepacs serve`


def _gauge(name: str, meaning: str, figures: float | Mapping[Any, float], *labels: str) -> Metric:
    """One figure, or each by the value of its label, or by the values of several."""
    gauge = GaugeMetricFamily(f"hepacs_{name}", meaning, labels=labels)
    for key, figure in figures.items() if isinstance(figures, Mapping) else [((), figures)]:
        gauge.add_metric([str(value) for value in (key if isinstance(key, tuple) else [key])], float(figure))
    return gauge


def _stored(session: Session, console: ConsoleState) -> Iterator[Metric]:
    state = current_status(session, console)
    yield _gauge("ready", "Whether /readyz finds no problem.", not state.problems)
    counts = dict(session.execute(select(Job.status, func.count()).group_by(Job.status)).all())
    yield _gauge("jobs", "Jobs in the database.", dict.fromkeys(JobStatus, 0) | counts, "status")

    depths = {queue.name: queue.waiting for queue in state.queues}
    yield _gauge("queue_depth", "Jobs that wait for a worker.", depths, "queue")
    ages = {queue.name: queue.oldest_seconds for queue in state.queues}
    yield _gauge("queue_age_seconds", "How long the first in line has waited.", ages, "queue")

    serving = {queue.name: sum(each.serves(queue.name) for each in state.workers) for queue in state.queues}
    yield _gauge("workers", "Live worker processes that serve a queue.", serving, "queue")
    devices = [worker.device for worker in state.workers if worker.is_alive]
    fallbacks = devices.count(FALLBACK)
    yield _gauge("gpu_fallbacks", "Live worker processes that have a GPU and cannot use it.", fallbacks)
    on_each = {"cpu": devices.count("cpu") + fallbacks, "cuda": devices.count("cuda")}
    yield _gauge(
        "segmenters", "Live worker processes by the device that they really segment on.", on_each, "device"
    )

    unsent = {(each.destination, each.status): each.files for each in state.unsent}
    meaning = "Files that are pending, held for sign-off, or refused."
    yield _gauge("unsent_files", meaning, unsent, "destination", "status")
    yield _gauge("disk_free_bytes", "Free under data_dir.", state.disk_free_bytes)
    yield _gauge("disk_bytes", "The size of that file system.", state.disk_bytes)

    latency = dict(Spread.of(latencies(session, after(-3600), now())) or ())
    meaning = "From last image to first result, for the scans of the last hour."
    yield _gauge("latency_seconds", meaning, latency, "statistic")
    spreads = stage_times(session)
    stages = {(name, statistic): value for name in spreads for statistic, value in spreads[name] or ()}
    yield _gauge("stage_seconds", "Each stage of the most recent jobs.", stages, "stage", "statistic")
