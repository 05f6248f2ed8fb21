"""One attempt at one job: analyse, wait if more images may come, write the files, commit."""

import datetime as dt
import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from sqlalchemy.orm import Session

from hepacs.domain.errors import HepacsError, InputError
from hepacs.domain.result import Result, Status
from hepacs.settings import Settings
from hepacs.store import jobs, leases, outbox, results
from hepacs.store.base import after, now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.received import received
from hepacs.store.review import ChosenSeries
from hepacs.store.tables import Job, JobStatus
from hepacs.system.durable import sync_tree
from hepacs.system.logs import describe
from hepacs_workers.jobs import completion
from hepacs_workers.jobs.background_writes import BackgroundWrites
from hepacs_workers.jobs.inputs import Inputs, read_inputs
from hepacs_workers.jobs.job_tools import HandOver, JobTools, Overtaken
from hepacs_workers.jobs.run_record import save_run_record
from hepacs_workers.jobs.stage_cache import RESULT_MASK, StageCache, digest
from hepacs_workers.pipeline import Analysis, analyse
from hepacs_workers.writers.result_folder import forget_for_training, keep_for_training, write_files

log = logging.getLogger(__name__)

_DISK_TROUBLE_SECONDS = 30
_WAITING = "Analysed; waiting to see whether more images come."
_BROKEN_OFF = (
    "The sender broke off its transfer of the series, and no header says how many images it has. "
    "Send it again, or retry the job if it is known to be complete."
)
_CONFLICT = "Nothing was overwritten. Retry the job with --keep-first, or erase it and send the right images."
_OFFERED_MASK = (
    "A segmentation came from a peer that is not trusted for corrections. "
    "Retry the job with --offered-mask accept or --offered-mask dismiss."
)
_PROTECTED = "Newer data would change a report that was signed or retracted. Retry the job to replace it."


class Attempt:
    def __init__(self, settings: Settings, database: Database, claim: leases.Claim) -> None:
        self._settings, self._database, self._claim = settings, database, claim
        self._writes = BackgroundWrites()
        self._tools = JobTools(settings, database, claim, self._writes)
        self._folder = settings.job_dir(claim.job_id) / claim.lease

    def run(self) -> None:
        try:
            with closing(self._writes):
                self._work()
        except Overtaken:
            self._end(JobStatus.QUEUED, None, now())
        except HandOver as handover:
            with self._released() as (_, job):
                if job:
                    leases.settle(job, JobStatus.QUEUED, None, now())
                    job.queue = handover.queue
        except DatabaseUnavailable:
            raise  # the lease will lapse, and the sweeper will queue the job again
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._end(JobStatus.QUEUED, f"Will try again: {describe(error)}.", after(_DISK_TROUBLE_SECONDS))
        except HepacsError as error:
            self._end(JobStatus.FAILED, str(error))
        except Exception as error:
            log.exception("Job %d failed.", self._claim.job_id)
            reason = f"The analysis stopped on an {describe(error)}. See the worker's log."
            self._end(JobStatus.FAILED, reason)

    def _work(self) -> None:
        with self._database.read() as session:
            job = jobs.get(session, self._claim.job_id)
            inputs = read_inputs(session, job, self._settings, self._database)
        try:
            analysis = analyse(inputs.request, self._tools)
        except InputError as error:
            if not inputs.request.mask:
                raise
            # The result that stands is not withdrawn because a later mask is unusable.
            self._end(JobStatus.NEEDS_REVIEW, f"{error} Retry the job with --offered-mask dismiss.")
            return
        doubt = inputs.conflict and f"{inputs.conflict} {_CONFLICT}"
        if inputs.chosen is None:
            # Under the job's lock, so that a transfer cannot end unseen between the look and the decision.
            with self._database.write() as session:
                job = jobs.get(session, self._claim.job_id, lock=True)
                objects = received(session, job)
                silence = completion.silence_needed(analysis, objects, self._settings.intake)
                final_at = job.last_image_at + dt.timedelta(seconds=silence)
                if final_at > now():
                    if self._release(session):
                        leases.settle(job, JobStatus.WAITING, _WAITING, final_at)
                    return
            if not (doubt or inputs.review.images_complete) and completion.broke_off(analysis, objects):
                doubt = _BROKEN_OFF
        self._conclude(_as_issued(analysis, inputs, doubt), inputs)

    def _conclude(self, analysis: Analysis, inputs: Inputs) -> None:
        """Make the result the current one, if it says something new and may replace the one that stands."""
        result, fingerprint = analysis.result, self._writes.start(lambda: _fingerprint(analysis))
        is_new = inputs.fingerprint is None or inputs.fingerprint != fingerprint.result()
        if is_new:
            with self._tools.stage("write"):
                self._write(analysis, inputs)
        self._writes.finish()
        with self._released() as (session, job):
            is_published = job is not None and is_new and not results.is_protected(job)
            if job:
                if is_published:
                    results.publish(session, job, result, fingerprint.result(), self._folder, self._settings)
                elif job.current and results.has_leave_to_replace(job):
                    outbox.plan(job.current, self._settings)  # a retry sends what a cancellation held back
                chosen = inputs.chosen or _chosen_in(analysis)
                job.chosen = chosen.model_dump(mode="json") if chosen else None
                job.review = job.review | {"replaces_result": None}
                leases.settle(job, *_ending(result, inputs, is_held_back=is_new and not is_published))
        if not is_published:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, analysis: Analysis, inputs: Inputs) -> None:
        if scan := analysis.scan:
            self._writes.start(
                lambda: StageCache(self._folder).keep_segmentation(RESULT_MASK, scan.segmentation)
            )
        write_files(analysis, self._folder)
        save_run_record(analysis, inputs.request, self._tools, self._folder)
        self._writes.finish()
        sync_tree(self._folder, parents=3)  # the job's folder, and that of all jobs, may be new
        if inputs.training_case and inputs.request.mask:
            keep_for_training(analysis, self._settings.corrections_dir, inputs.training_case)
        elif inputs.training_case:
            forget_for_training(self._settings.corrections_dir, inputs.training_case)

    def _end(self, status: JobStatus, reason: str | None, due_at: dt.datetime | None = None) -> None:
        with self._released() as (_, job):
            if job:
                leases.settle(job, status, reason, due_at)

    @contextmanager
    def _released(self) -> Iterator[tuple[Session, Job | None]]:
        """The transaction that ends the attempt."""
        with self._database.write() as session:
            job = self._release(session)
            yield session, job
        if job:
            log.info("Job %d: %s.", job.id, job.status)

    def _release(self, session: Session) -> Job | None:
        """Gives no job if the attempt no longer counts."""
        if job := leases.release(session, self._claim):
            session.add_all(self._tools.stages)
        return job


def _as_issued(analysis: Analysis, inputs: Inputs, doubt: str | None) -> Analysis:
    """With its version, the verdicts on the whole study, and no figure if its images are in doubt."""
    series = inputs.chosen.verdicts if inputs.chosen else analysis.result.series
    result = analysis.result.model_copy(update={"version": inputs.version, "series": series})
    if not doubt:
        return replace(analysis, result=result)
    kept = {name: getattr(result, name) for name in ("version", "software_version", "patient_id", "series")}
    return replace(analysis, result=Result(status=Status.NEEDS_REVIEW, reason=doubt, **kept), scan=None)


def _fingerprint(analysis: Analysis) -> str:
    """Covers all that makes a change material: the figures, their grounds and the mask."""
    said = analysis.result.model_dump_json(exclude=results.IMMATERIAL)
    return digest(said, analysis.scan.segmentation.mask.labels) if analysis.scan else digest(said)


def _chosen_in(analysis: Analysis) -> ChosenSeries | None:
    if analysis.scan is None:
        return None
    stack, verdicts = analysis.scan.stack, analysis.result.series
    return ChosenSeries(series_instance_uid=stack.series_uid, part=stack.part, verdicts=verdicts)


def _ending(result: Result, inputs: Inputs, *, is_held_back: bool) -> tuple[JobStatus, str | None]:
    """The job's status and its reason."""
    if is_held_back:
        return JobStatus.NEEDS_REVIEW, f"{result.reason or ''} {_PROTECTED}".strip()
    if result.status is Status.DONE and inputs.has_offered_mask:
        return JobStatus.NEEDS_REVIEW, _OFFERED_MASK
    return JobStatus(result.status), result.reason
