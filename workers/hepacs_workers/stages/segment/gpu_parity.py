"""The models in use on the GPU, beside the same on the CPU in float32."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hepacs.imaging.volume import LIVER, TUMOUR
from hepacs.models.bundle import SEGMENTER, Bundle, SegmenterRole
from hepacs.models.registry import Registry
from hepacs_workers.phantom import liver_phantom
from hepacs_workers.stages.segment.engines import OnnxRuntime
from hepacs_workers.stages.segment.nnunet import NnUnet, is_nnunet
from hepacs_workers.stages.segment.segmenter import Segmenter
from hepacs_workers.stages.segment.settings import MODEL_FILE

LEAST_AGREEMENT = 0.99
_CPU_ROLES = (SegmenterRole.SEGMENTS, SegmenterRole.VEINS, SegmenterRole.PROMPT)
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class DeviceComparison:
    work: str
    gpu_seconds: float
    cpu_seconds: float
    measure: str
    agreement: float


def compare_devices(registry: Registry) -> Iterator[DeviceComparison]:
    """One for each bundle in use that a worker would run on the GPU. Raises GpuError."""
    for bundle in registry.active(SEGMENTER):
        if is_nnunet(bundle):
            yield _on_a_patch(bundle)
        elif not (bundle.manifest.outlining and bundle.manifest.outlining.role in _CPU_ROLES):
            yield _on_a_scan(bundle)


def _on_a_scan(bundle: Bundle) -> DeviceComparison:
    segmenter = Segmenter(bundle, "cuda")
    volume, _ = liver_phantom()
    segmenter.segment(volume)  # cuDNN plans each size of input when it first sees it.
    found, gpu_seconds = _timed(lambda: segmenter.segment(volume).mask.labels)
    segmenter.engine = OnnxRuntime(bundle.read(MODEL_FILE))
    expected, cpu_seconds = _timed(lambda: segmenter.segment(volume).mask.labels)
    overlap = min(_overlap(found >= label, expected >= label) for label in (LIVER, TUMOUR))
    work = f"{bundle.label}, from {len(found)} slices to their mask"
    return DeviceComparison(work, gpu_seconds, cpu_seconds, "least Dice of liver and tumour", overlap)


def _on_a_patch(bundle: Bundle) -> DeviceComparison:
    """A whole liver would take the CPU many minutes."""
    model = NnUnet(bundle, "cuda")
    fold = model.settings.folds[0]
    patch = np.random.default_rng(0).standard_normal((1, 1, *model.settings.patch), np.float32)
    on_gpu, on_cpu = model.engine_of(fold), OnnxRuntime(bundle.read(fold))
    found, gpu_seconds = _timed(lambda: on_gpu(patch))
    expected, cpu_seconds = _timed(lambda: on_cpu(patch))
    agreement = 1 - float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    work = f"{bundle.label}, one patch"
    return DeviceComparison(work, gpu_seconds, cpu_seconds, "1 − relative error of the logits", agreement)


def _overlap(found: NDArray[np.bool_], expected: NDArray[np.bool_]) -> float:
    """Dice, and 1 if both are empty."""
    total = int(found.sum() + expected.sum())
    return 2 * int((found & expected).sum()) / total if total else 1.0


def _timed(work: Callable[[], _Answer]) -> tuple[_Answer, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started
