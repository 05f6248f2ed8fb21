"""The analysis's tools as a worker uses them: timed, kept, and shared between the two queues."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.result import Features
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Segmentation, Volume
from hepacs.settings import Queue, Settings
from hepacs.store import leases
from hepacs.store.base import now
from hepacs.store.database import Database
from hepacs.store.file_names import STAGES_FOLDER
from hepacs.store.tables import Stage
from hepacs.system.logs import describe
from hepacs_workers.jobs.background_writes import BackgroundWrites
from hepacs_workers.jobs.stage_cache import StageCache, digest
from hepacs_workers.radiomics import default_settings
from hepacs_workers.scan import Scan
from hepacs_workers.tools import Tools

_CHECK_SECONDS = 0.25


class Overtaken(Exception):
    """The job's inputs have changed, or its lease has gone to another worker."""


class HandOver(Exception):
    """The next step is for a worker of the other queue."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue


class JobTools(Tools):
    def __init__(
        self, settings: Settings, database: Database, claim: leases.Claim, chores: BackgroundWrites
    ) -> None:
        super().__init__(settings)
        self._database, self._claim, self._writes = database, claim, chores
        folder = settings.job_dir(claim.job_id) / STAGES_FOLDER
        # A first attempt has nothing to look up, and so never waits for a volume's digest.
        self._kept, self._has_kept = StageCache(folder), folder.exists()
        self._digested: tuple[Volume, str] | None = None
        self._checked_at = time.monotonic()
        self.stages: list[Stage] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._check_claim()
        if name == "measure":
            self._require("cpu")
        stage = Stage(job_id=self._claim.job_id, revision=self._claim.revision, name=name, started_at=now())
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            stage.error = None if isinstance(error, HandOver) else describe(error)
            raise
        finally:
            stage.seconds = time.perf_counter() - started
            self.stages.append(stage)

    def segment(self, volume: Volume) -> Segmentation:
        kept = self._kept.segmentation(self._digest(volume), volume.geometry) if self._has_kept else None
        # New lab values must not change a mask that people have seen, even if the model has changed since.
        if kept and (self._claim.queue == "cpu" or self._is_by_active_model(kept)):
            return kept
        self._require("gpu")
        segmentation = super().segment(volume)
        self._writes.start(lambda: self._kept.keep_segmentation(self._digest(volume), segmentation))
        return segmentation

    def features(self, volume: Volume, region: NDArray[np.bool_]) -> Features:
        if self._has_kept and (kept := self._kept.features(self._lesion_key(volume, region))):
            return kept
        features = super().features(volume, region)
        self._writes.start(lambda: self._kept.keep_features(self._lesion_key(volume, region), features))
        return features

    def sequence_features(
        self, sequence: str, stack: Stack | None, scan: Scan, region: NDArray[np.bool_]
    ) -> Features:
        """Retention clears the other series long before the chosen one, so the last features stand in."""
        last = digest(self._lesion_key(scan.volume, region), sequence)
        key = digest(last, *stack.source().sop_instance_uids) if stack else last
        features = self._kept.features(key)
        if features is None:
            features = super().sequence_features(sequence, stack, scan, region)
            self._kept.keep_features(last, features)
            self._kept.keep_features(key, features)
        return features

    def _check_claim(self) -> None:
        """This only saves work: the commit checks for itself."""
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            with self._database.read() as session:
                if not leases.holds(session, self._claim):
                    raise Overtaken

    def _require(self, queue: Queue) -> None:
        if queue not in self.settings.worker.queues:
            self._writes.finish()  # the other worker goes on from what is kept
            raise HandOver(queue)

    def _lesion_key(self, volume: Volume, region: NDArray[np.bool_]) -> str:
        box = bounding_box(region)
        method = f"{self.settings.worker.radiomics_engine} {default_settings(volume.modality)!r}"
        return digest(self._digest(volume), repr(box), region[box], method)

    def _is_by_active_model(self, segmentation: Segmentation) -> bool:
        model = segmentation.model
        return model is not None and f"{model.name}@{model.version}" == self.segmenter_bundle.label

    def _digest(self, volume: Volume) -> str:
        last = self._digested  # read once, as the chores come here too
        if last is None or last[0] is not volume:
            self._digested = last = volume, digest(volume.modality, volume.geometry.affine, volume.voxels)
        return last[1]
