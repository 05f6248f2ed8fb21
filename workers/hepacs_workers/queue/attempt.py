"""One attempt at one job: analyse, wait if more images may come, write the files, commit."""

import datetime as dt
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy.orm import Session

from hepacs.durable import sync, sync_tree
from hepacs.errors import HepacsError, InputError
from hepacs.logs import describe
from hepacs.result import Result, Status
from hepacs.settings import Settings
from hepacs.store import jobs, leases, outbox, results
from hepacs.store.base import after, now
from hepacs.store.database import Database, DatabaseUnavailable
from hepacs.store.review import ChosenSeries
from hepacs.store.tables import Job, JobStatus, Role
from hepacs_workers.analysis import Analysis, analyse
from hepacs_workers.outputs import keep_for_training, write_files
from hepacs_workers.queue import completion
from hepacs_workers.queue.inputs import Inputs, read_inputs
from hepacs_workers.queue.job_tools import HandOver, JobTools, Overtaken
from hepacs_workers.queue.kept import RESULT_MASK, Kept, digest
from hepacs_workers.queue.recipe import keep_recipe

log = logging.getLogger(__name__)

_DISK_TROUBLE_SECONDS = 30
_WAITING = "Analysed; waiting to see whether more images come."
_OFFERED_MASK = (
    "A segmentation came from a peer that is not trusted for corrections. "
    "Retry the job with --offered-mask accept or --offered-mask dismiss."
)
_CONFLICT_REMEDY = "Retry the job with --keep-first, or erase it and send the right images."
_PROTECTED = "Newer data would change a report that was signed or retracted. Retry the job to replace it."


class Attempt:
    def __init__(self, settings: Settings, database: Database, claim: leases.Claim) -> None:
        self._settings, self._database, self._claim = settings, database, claim
        self._tools = JobTools(settings, database, claim)
        self._folder = settings.job_dir(claim.job_id) / claim.lease

    def run(self) -> None:
        try:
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
            self._end(
                JobStatus.FAILED, f"The analysis stopped on an {describe(error)}. See the worker's log."
            )

    def _work(self) -> None:
        with self._database.read() as session:
            inputs = read_inputs(
                session, jobs.get(session, self._claim.job_id), self._settings, self._database
            )
        try:
            analysis = analyse(inputs.request, self._tools)
        except InputError as error:
            if not inputs.request.mask:
                raise
            # The result that stands is not withdrawn because a later mask is unusable.
            self._end(JobStatus.NEEDS_REVIEW, f"{error} Retry the job with --offered-mask dismiss.")
            return
        if inputs.chosen is None and self._waits_for_images(analysis):
            return
        chosen = inputs.chosen or _chosen_in(analysis)
        changes = {"version": inputs.version, "series": chosen.verdicts if chosen else analysis.result.series}
        analysis = replace(analysis, result=analysis.result.model_copy(update=changes))
        if doubt := self._doubt(inputs, analysis):
            analysis, chosen = (
                replace(analysis, result=_withheld(analysis.result, doubt), scan=None),
                inputs.chosen,
            )
        self._publish(analysis, inputs, chosen)

    def _waits_for_images(self, analysis: Analysis) -> bool:
        # Under the job's lock, so that a transfer cannot end unseen between the look and the decision.
        with self._database.write() as session:
            job = jobs.get(session, self._claim.job_id, lock=True)
            images = jobs.instances(session, job, Role.IMAGE, Role.REFUSED)
            silence = completion.silence_needed(analysis, images, self._settings.intake)
            final_at = job.last_image_at + dt.timedelta(seconds=silence)
            if final_at <= now():
                return False
            if leases.release(session, self._claim):
                leases.settle(job, JobStatus.WAITING, _WAITING, final_at)
                session.add_all(self._tools.stages)
            return True

    def _doubt(self, inputs: Inputs, analysis: Analysis) -> str | None:
        """What the way in which the images came says against them."""
        if inputs.conflict:
            return f"{inputs.conflict} Nothing was overwritten. {_CONFLICT_REMEDY}"
        if inputs.chosen or inputs.review.images_complete:
            return None
        with self._database.read() as session:
            images = jobs.instances(session, jobs.get(session, self._claim.job_id), Role.IMAGE)
            return completion.BROKEN_OFF if completion.broke_off(analysis, images) else None

    def _publish(self, analysis: Analysis, inputs: Inputs, chosen: ChosenSeries | None) -> None:
        result, fingerprint = analysis.result, _fingerprint(analysis)
        with self._database.read() as session:
            current = jobs.get(session, self._claim.job_id).current
            by_person = current is not None and inputs.review.replaces_result == current.id
            is_new = (
                current is None
                or current.fingerprint != fingerprint
                or bool(current.retracted_at and by_person)
            )
        if is_new:
            with self._tools.stage("write"):
                self._write(analysis, inputs)
        with self._released() as (session, job):
            protected = job and job.current and (job.current.signed_at or job.current.retracted_at)
            is_published = job is not None and is_new and (by_person or not protected)
            if job:
                if is_published:
                    results.publish(session, job, result, fingerprint, self._folder, self._settings)
                elif by_person and job.current:
                    outbox.plan(job.current, self._settings)
                job.chosen = chosen.model_dump(mode="json") if chosen else None
                job.review = job.review | {"replaces_result": None}
                if is_new and not is_published:
                    leases.settle(job, JobStatus.NEEDS_REVIEW, f"{result.reason or ''} {_PROTECTED}".strip())
                elif result.status is Status.DONE and jobs.instances(session, job, Role.OFFERED_MASK):
                    leases.settle(job, JobStatus.NEEDS_REVIEW, _OFFERED_MASK)
                else:
                    leases.settle(job, JobStatus(result.status), result.reason)
        if not is_published:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _write(self, analysis: Analysis, inputs: Inputs) -> None:
        write_files(analysis, self._folder)
        if analysis.scan:
            Kept(self._folder).keep_segmentation(RESULT_MASK, analysis.scan.segmentation)
        keep_recipe(analysis, inputs.request, self._tools, self._folder)
        sync_tree(self._folder)
        sync(self._folder.parent.parent)
        keep_for_training(analysis, self._settings.corrections_dir, inputs.training_case)

    def _end(self, status: JobStatus, reason: str | None, due_at: dt.datetime | None = None) -> None:
        with self._released() as (_, job):
            if job:
                leases.settle(job, status, reason, due_at)

    @contextmanager
    def _released(self) -> Iterator[tuple[Session, Job | None]]:
        """The transaction that ends the attempt. It gives no job if the attempt no longer counts."""
        with self._database.write() as session:
            job = leases.release(session, self._claim)
            if job:
                session.add_all(self._tools.stages)
            yield session, job
        if job:
            log.info("Job %d: %s.", job.id, job.status)


def _chosen_in(analysis: Analysis) -> ChosenSeries | None:
    if analysis.scan is None:
        return None
    stack = analysis.scan.stack
    return ChosenSeries(
        series_instance_uid=stack.series_uid, part=stack.part, verdicts=analysis.result.series
    )


def _withheld(result: Result, reason: str) -> Result:
    kept = {name: getattr(result, name) for name in ("version", "software_version", "patient_id", "series")}
    return Result(status=Status.NEEDS_REVIEW, reason=reason, **kept)


def _fingerprint(analysis: Analysis) -> str:
    """Covers all that makes a change material: the figures, their grounds and the mask."""
    said = analysis.result.model_dump_json(exclude={"version", "created_at", "software_version", "series"})
    return digest(said, analysis.scan.segmentation.mask.labels) if analysis.scan else digest(said)
