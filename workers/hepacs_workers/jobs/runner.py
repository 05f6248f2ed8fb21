"""The pipeline as a worker runs it: each stage timed, cached, and left to the queue that it is for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hepacs.settings import Queue, Settings
from hepacs.store import leases
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.tables import Stage
from hepacs.system.logs import describe
from hepacs_workers.analysis import Analysis
from hepacs_workers.jobs.stage_cache import StageCache
from hepacs_workers.pipeline import PipelineStage, calls


class StageRunner:
    def __init__(self, settings: Settings, database: Database, claim: leases.Claim) -> None:
        self._queues, self._database, self._claim = settings.worker.queues, database, claim
        self.cache = StageCache.of_job(settings, claim.job_id, keeps_outlines=claim.queue == "cpu")
        self.timings: list[Stage] = []

    def run(self, analysis: Analysis, stages: Sequence[PipelineStage]) -> Queue | None:
        """Gives the queue in which the job has to go on, if this worker cannot finish these stages."""
        for stage, call in calls(analysis, stages):
            output = self.cache.get(stage, call)
            if output is None:
                if stage.queue and stage.queue not in self._queues:
                    return stage.queue
                if stage.is_cached and not self._holds_claim():
                    return self._queues[0]  # It goes unheeded: a claim that has lapsed changes nothing.
                with self.timed(stage.name):
                    output = call()
                    self.cache.put(stage, call, output)
            setattr(analysis, stage.gives, output)
        return None

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        stage = Stage(job_id=self._claim.job_id, revision=self._claim.revision, name=name, started_at=now())
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            stage.error = describe(error)
            raise
        finally:
            stage.seconds = time.perf_counter() - started
            self.timings.append(stage)

    def _holds_claim(self) -> bool:
        """Asked before a slow stage, only to save work: the commit checks for itself."""
        with self._database.read() as session:
            return leases.holds(session, self._claim)
