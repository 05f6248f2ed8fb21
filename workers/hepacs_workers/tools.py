"""The models and engines that an analysis uses."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepacs.cli.terminal import spinner
from hepacs.domain.result import Features, Modality
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Segmentation, Volume
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs.settings import Settings
from hepacs_workers.radiomics import extract_features
from hepacs_workers.scan import Scan
from hepacs_workers.stages.radiomics import SEQUENCES, sequences_needed
from hepacs_workers.stages.radiomics.features import sequence_features
from hepacs_workers.stages.segment import Segmenter

_DOING = {
    "choose": "Choosing the arterial series",
    "segment": "Segmenting",
    "measure": "Measuring",
    "radiomics": "Computing radiomics",
    "predict": "Predicting",
}


@lru_cache(maxsize=1)
def _loaded(bundle: Bundle, device: Literal["auto", "cpu", "cuda"]) -> Segmenter:
    return Segmenter(bundle, device)


class Tools:
    """Does each slow stage when asked. A worker extends it to keep the outputs and to record the times."""

    def __init__(
        self, settings: Settings, *, shows_stages: bool = False, every_sequence: bool = False
    ) -> None:
        """`every_sequence` is for a cohort to train a nomogram on, and takes each on a second mask too."""
        self.settings, self._shows_stages, self._every_sequence = settings, shows_stages, every_sequence
        self.registry = Registry(settings.models_dir)

    @property
    def segmenter_bundle(self) -> Bundle:
        return self.registry.active("segmenter")[0]

    @property
    def segmenter(self) -> Segmenter:
        return _loaded(self.segmenter_bundle, self.settings.worker.device)

    def stage(self, name: str) -> AbstractContextManager[None]:
        return spinner(_DOING[name]) if self._shows_stages else nullcontext()

    def segment(self, volume: Volume) -> Segmentation:
        return self.segmenter.segment(volume)

    def features(self, volume: Volume, region: NDArray[np.bool_]) -> Features:
        return extract_features(volume, region, engine=self.settings.worker.radiomics_engine)

    def sequences(self, modality: Modality) -> Sequence[str]:
        """The further sequences whose features a model in use needs."""
        return SEQUENCES if self._every_sequence else sequences_needed(self.registry.active(), modality)

    def sequence_features(
        self, sequence: str, stack: Stack | None, scan: Scan, region: NDArray[np.bool_]
    ) -> Features:
        engine = self.settings.worker.radiomics_engine
        return sequence_features(sequence, stack, scan, region, engine, self._every_sequence)
