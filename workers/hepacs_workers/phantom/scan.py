"""A generated upper abdomen, as a scanner would show it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.domain.result import Modality
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume
from hepacs_workers.phantom.anatomy import draw_abdomen
from hepacs_workers.phantom.tissues import PHASES, Phase, Tissue, brightness
from hepacs_workers.phantom.tumours import MAX_TUMOUR_MM, Look, add_tumours

_FIELD_MM = np.array([384.0, 384.0, 224.0])


def liver_phantom(
    seed: int = 0,
    modality: Modality = "CT",
    phase: Phase = "arterial",
    tumour_mm: float = 45,
    *,
    look: Look = "necrotic",
    satellites: int = 0,
    matrix: int = 256,
    slices: int = 56,
) -> tuple[Volume, Mask]:
    """A scan in whole numbers, and its true mask. One seed is one patient, in every modality and phase.

    `tumour_mm` is the tumour's axial long axis; 0 leaves the liver healthy. The field of view is fixed
    and holds the whole liver, so `matrix` and `slices` set the resolution.
    """
    if not 0 <= tumour_mm <= MAX_TUMOUR_MM:
        raise InputError(f"The phantom's tumour measures 0 to {MAX_TUMOUR_MM} mm, not {tumour_mm:g}.")
    geometry, tissues, labels, mottle = _patient(seed, tumour_mm, look, satellites, matrix, slices)
    rng = np.random.default_rng([seed, PHASES.index(phase)])
    voxels = brightness(modality, phase)[tissues]
    voxels += mottle * (1.5 if modality == "CT" else 0.012 * voxels)
    voxels += rng.standard_normal(voxels.shape, np.float32) * (18 if modality == "CT" else 17)
    # One blur gives both the partial volume at edges and the grain of the noise.
    voxels = ndimage.gaussian_filter(voxels, (0.3, 0.7, 0.7), truncate=3)
    if modality == "MR":
        across = np.linspace(-1, 1, matrix, dtype=np.float32)
        nearer_coils = 0.9 + 0.45 * across[:, None] ** 2 + 0.1 * across**2
        voxels = np.abs(voxels * nearer_coils)
    return Volume(np.maximum(np.rint(voxels), -1024), geometry, modality), Mask(labels.copy(), geometry)


@lru_cache(maxsize=1)
def _patient(
    seed: int, tumour_mm: float, look: Look, satellites: int, matrix: int, slices: int
) -> tuple[Geometry, NDArray[np.uint8], NDArray[np.uint8], NDArray[np.float32]]:
    spacing = (_FIELD_MM / (matrix, matrix, slices)).round(4)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = ((spacing - _FIELD_MM) / 2).round(2)
    geometry = Geometry((slices, matrix, matrix), affine)
    rng = np.random.default_rng(seed)
    tissues, liver = draw_abdomen(geometry, rng)
    mottle = _smooth_noise(geometry.shape, rng)
    tissues[(tissues == Tissue.SPLEEN) & (mottle > 0.2)] = Tissue.RED_PULP
    if tumour_mm:
        add_tumours(
            tissues, geometry, long_axis_mm=tumour_mm, look=look, satellites=satellites, mottle=mottle
        )
    labels = liver * np.uint8(LIVER)
    labels[tissues >= Tissue.TUMOUR] = TUMOUR
    return geometry, tissues, labels, mottle


def _smooth_noise(shape: tuple[int, int, int], rng: np.random.Generator) -> NDArray[np.float32]:
    """Of unit spread, in blotches about a centimetre wide at any resolution."""
    noise = rng.standard_normal((32, 56, 56), np.float32)
    for axis, size in enumerate(shape):
        distance = np.linspace(0, noise.shape[axis] - 1, size)[:, None] - np.arange(noise.shape[axis])
        weights = np.exp(-(distance**2))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        noise = np.moveaxis(np.tensordot(weights.astype(np.float32), noise, (1, axis)), 0, axis)
    return np.ascontiguousarray(noise)
