"""A labelled scan, before and after it is put on the network's grid."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.resampling import resample
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume
from hepacs.models.bundle import TrainingData
from hepacs_workers.stages.segment.preprocessing import Preprocessing, prepare


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


@dataclass(frozen=True)
class LabelledScan:
    name: str
    patient: str
    source: TrainingData
    read: Callable[[], tuple[Volume, Mask]]
    split: Split = Split.TRAIN
    generated: bool = False

    def load(self) -> tuple[Volume, Mask]:
        try:
            return self.read()
        except InputError as error:
            raise InputError(f"Case {self.name}: {error}") from error


@dataclass(frozen=True, eq=False)
class PreparedCase:
    patient: str
    fingerprint: str
    image: Volume
    labels: NDArray[np.uint8]

    @property
    def grid(self) -> Geometry:
        return self.image.geometry


def fingerprint(volume: Volume) -> str:
    """Knows a scan again under any name, and says nothing about its patient."""
    return hashlib.sha256(volume.voxels[::3, ::3, ::3].tobytes()).hexdigest()[:16]


def prepare_case(case: LabelledScan, settings: Preprocessing, scratch: Path) -> PreparedCase:
    """The arrays are kept in files under `scratch`, so a data set may be larger than the memory."""
    volume, mask = case.load()
    image = prepare(volume, settings)
    labels = np.zeros(image.geometry.shape, np.uint8)
    for label in (LIVER, TUMOUR):
        region = (mask.labels >= label).view(np.uint8)
        labels[resample(region, mask.geometry, image.geometry) > 0.5] = label
    scratch.mkdir()
    np.save(scratch / "image.npy", image.voxels)
    np.save(scratch / "labels.npy", labels)
    voxels, labels = (np.asarray(np.load(scratch / name, "r")) for name in ("image.npy", "labels.npy"))
    return PreparedCase(
        case.patient, fingerprint(volume), Volume(voxels, image.geometry, image.modality), labels
    )
