"""Smooth random fields and blurs, cheap enough to use many times on every training crop."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from hepacs.imaging.resampling import gaussian_weights

Slab = NDArray[np.floating]
"""Three neighbouring slices of a square crop."""

_BANK_DEPTH = 16
_BANK_SLICE_MM = 4.0


class Chance:
    """The random draws for one crop of `size` pixels of `pixel_mm`."""

    def __init__(self, generator: np.random.Generator, size: int, pixel_mm: float) -> None:
        self.generator = generator
        self.size = size
        self.pixel_mm = pixel_mm

    def happens(self, probability: float) -> bool:
        return self.generator.random() < probability

    def between(self, low: float, high: float) -> float:
        return float(self.generator.uniform(low, high))

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.between(0, 1)

    def sign(self, positive: float = 0.5) -> int:
        return 1 if self.happens(positive) else -1

    def pixel_of(self, region: NDArray[np.bool_]) -> tuple[int, int]:
        return divmod(int(self.generator.choice(np.flatnonzero(region))), region.shape[1])

    def index(self, weights: NDArray[np.floating]) -> int:
        return int(self.generator.choice(len(weights), p=weights / weights.sum()))

    def coordinates(self, centre: tuple[int, int]) -> tuple[Slab, Slab]:
        """Millimetres from `centre` along two axes at a random angle."""
        positions = np.arange(self.size, dtype=np.float32)
        down, across = (positions[:, None] - centre[0]), (positions - centre[1])
        angle = self.between(0, 2 * np.pi)
        cosine, sine = self.pixel_mm * float(np.cos(angle)), self.pixel_mm * float(np.sin(angle))
        return across * cosine + down * sine, down * cosine - across * sine

    def ct_noise(self) -> Slab:
        """Noise of unit variance with the spectrum of filtered back-projection.

        The rays that cross most tissue are the noisiest, which draws streaks along them.
        """
        down, across = fft.fftfreq(self.size)[:, None], fft.rfftfreq(self.size)
        frequency = np.hypot(down, across)
        angle = np.arctan2(down, across) - self.generator.normal(np.pi / 2, 0.6)
        rays = np.exp(self.between(0, 1.2) * np.cos(2 * angle))
        rays += self.between(0, 3) * np.exp(-((np.sin(angle + self.between(-0.5, 0.5)) / 0.1) ** 2))
        spectrum = np.sqrt(frequency * rays) * np.exp(-((frequency / self.between(0.2, 0.6)) ** 2))
        white = self.generator.standard_normal((3, self.size, self.size), np.float32)
        noise = fft.irfft2(fft.rfft2(white) * spectrum.astype(np.float32))
        return noise / noise.std()

    def field(self, grain_mm: float) -> Slab:
        """Noise of unit variance whose features are about `grain_mm` across. Read-only."""
        bank = _bank(round(1.5 * np.log2(max(grain_mm, 0.5))), self.size, self.pixel_mm)
        depth = self.generator.integers(_BANK_DEPTH - 2)
        row, column = self.generator.integers(self.size, size=2)
        return bank[depth : depth + 3, row : row + self.size, column : column + self.size]


@cache
def _bank(level: int, size: int, pixel_mm: float) -> NDArray[np.float32]:
    white = np.random.default_rng(level + 100).standard_normal((_BANK_DEPTH, 2 * size, 2 * size), np.float32)
    sigma = 2 ** (level / 1.5) / np.array([_BANK_SLICE_MM, pixel_mm, pixel_mm]) / 2
    spectrum = ndimage.fourier_gaussian(fft.rfftn(white), sigma, n=2 * size)
    spectrum[0, 0, 0] = 0
    smooth = fft.irfftn(spectrum).astype(np.float32)
    smooth /= smooth.std()
    smooth.flags.writeable = False
    return smooth


def blur(slices: NDArray[np.floating], pixels: float) -> Slab:
    """A Gaussian blur within each slice."""
    rows, columns = (_blur_matrix(count, round(pixels, 1)) for count in slices.shape[-2:])
    return rows @ slices @ columns.T


@cache
def _blur_matrix(count: int, pixels: float) -> NDArray[np.float32]:
    return gaussian_weights(np.arange(count), pixels)


def ramp(values: NDArray[np.floating], width: float) -> Slab:
    """A soft `values > 0` that rises from 0 to 1 over `width`."""
    return np.clip(values / width + 0.5, 0, 1)
