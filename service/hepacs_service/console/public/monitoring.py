"""Probes, and metrics for Prometheus."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.settings import Settings
from hepacs.store.base import after, now
from hepacs.store.database import DatabaseUnavailable
from hepacs.store.tables import Job, JobStatus
from hepacs_service.console.state import Console, console_of
from hepacs_service.console.vitals import Spread, latencies, stage_times, vitals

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
            problems = vitals(session, console.settings).problems
    except DatabaseUnavailable:
        problems = ["The database cannot be used."]
    response.status_code = 503 if problems else 200
    return {"status": "not ready" if problems else "ok", "problems": problems}


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """Prometheus's text format. Open without a login."""
    return Response(generate_latest(_Figures(console_of(request))), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    """Read from the database at each scrape, so they cover the workers on every host."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def collect(self) -> Iterator[Metric]:
        stored: list[Metric] = []
        with suppress(DatabaseUnavailable), self._console.database.read() as session:
            stored = list(_stored(session, self._console.settings))
        yield _gauge("database_up", "Whether the database answered.", [], [(bool(stored),)])
        yield from stored
        yield from PROCESS_COLLECTOR.collect()


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[Sequence[object]]) -> Metric:
    """Each row is its labels' values and then its figure."""
    gauge = GaugeMetricFamily(f"hepacs_{name}", meaning, labels=labels)
    for *values, figure in rows:
        gauge.add_metric([str(value) for value in values], float(figure))  # type: ignore[arg-type]
    return gauge


def _statistics(spread: Spread | None) -> list[tuple[str, float]]:
    return list(spread) if spread else []


def _stored(session: Session, settings: Settings) -> Iterator[Metric]:
    state = vitals(session, settings)
    counts = dict(session.execute(select(Job.status, func.count()).group_by(Job.status)).all())
    alive = [worker for worker in state.workers if worker.is_alive]
    yield _gauge("ready", "Whether /readyz finds no problem.", [], [(not state.problems,)])
    yield _gauge("jobs", "Jobs in the database.", ["status"], [(s, counts.get(s, 0)) for s in JobStatus])
    yield _gauge(
        "queue_depth", "Jobs that wait for a worker.", ["queue"], [(q.name, q.waiting) for q in state.queues]
    )
    yield _gauge(
        "queue_age_seconds",
        "How long the first in line has waited.",
        ["queue"],
        [(queue.name, queue.oldest_seconds) for queue in state.queues],
    )
    yield _gauge(
        "workers",
        "Live worker processes that serve a queue.",
        ["queue"],
        [(queue.name, sum(queue.name in each.queues.split(",") for each in alive)) for queue in state.queues],
    )
    yield _gauge(
        "segmenters",
        "Live worker processes by the device that they really segment on.",
        ["device"],
        [(device, sum(each.device == device for each in alive)) for device in ("cpu", "cuda")],
    )
    yield _gauge(
        "unsent_files",
        "Files that are pending, held for sign-off, or refused.",
        ["destination", "status"],
        [(each.destination, each.status, each.files) for each in state.unsent],
    )
    yield _gauge("disk_free_bytes", "Free under data_dir.", [], [(state.disk_free_bytes,)])
    yield _gauge("disk_bytes", "The size of that file system.", [], [(state.disk_bytes,)])
    yield _gauge(
        "latency_seconds",
        "From last image to first result, for the scans of the last hour.",
        ["statistic"],
        _statistics(Spread.of(latencies(session, after(-3600), now()))),
    )
    yield _gauge(
        "stage_seconds",
        "Each stage of the most recent jobs.",
        ["stage", "statistic"],
        [(name, *each) for name, spread in stage_times(session).items() for each in _statistics(spread)],
    )
