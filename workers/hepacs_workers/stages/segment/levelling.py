"""Bringing each CT to one liver level and about one noise, whatever its phase, dose and tube voltage."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage

from hepacs.domain.result import Value

LEAST_GAIN, MOST_GAIN = 0.55, 1.6
"""Enough for livers of about 40 to 195 HU. A fatty liver is left dark, since its noise would grow with it."""

_MOST_SMOOTHING_MM = 2.0
_NOISE_GRAIN_MM = 3.0
_RIM_PIXELS = 2
_MAD_TO_SD = 1.4826


class Levelling(Value):
    """What each CT is brought to. Both are shares of the CT window."""

    liver: float = Field(default=0.65, gt=0, lt=1)
    noise: float = Field(default=0.03, gt=0, description="Noisier scans are smoothed within each slice.")

    def smoothing_pixels(self, noise: float, pixel_mm: float) -> float:
        """The Gaussian that leaves about `self.noise` of noise whose grain is a pixel or two."""
        excess = max(0.0, (noise / self.noise) ** 2 - 1)
        return float(min(0.5 * np.sqrt(excess), _MOST_SMOOTHING_MM / pixel_mm))


@dataclass(frozen=True)
class Correction:
    """What levels one scan. The default only cuts it to the window."""

    gain: float = 1.0
    noise: float = 0.0
    """After the gain, and before smoothing."""
    smoothing_pixels: float = 0.0

    def apply(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        """`slices` has rows and columns as its last two axes."""
        windowed = np.minimum(slices * np.float32(self.gain), 1)
        return ndimage.gaussian_filter(windowed, self.smoothing_pixels, truncate=3, axes=(-2, -1))


def measure_correction(
    slices: NDArray[np.float32], parenchyma: NDArray[np.bool_], pixel_mm: float, target: Levelling
) -> Correction:
    """From a few prepared slices, and the tumour-free liver in them. With no liver, nothing is corrected."""
    inner = ndimage.minimum_filter(parenchyma, 2 * _RIM_PIXELS + 1, axes=(-2, -1))
    if not inner.any():
        return Correction()
    level = float(np.median(slices[inner]))
    gain = float(np.clip(target.liver / max(level, 1e-3), LEAST_GAIN, MOST_GAIN))
    grain = slices - ndimage.gaussian_filter(slices, _NOISE_GRAIN_MM / pixel_mm, axes=(-2, -1))
    noise = gain * _MAD_TO_SD * float(np.median(np.abs(grain[inner])))
    return Correction(gain, noise, target.smoothing_pixels(noise, pixel_mm))
