"""The image types. Each gives the names of its images, and for each a function for the region's values."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs.imaging.boxes import grown
from hepacs_workers.radiomics.patch import Patch
from hepacs_workers.radiomics.settings import Options
from hepacs_workers.radiomics.wavelets import wavelet_images

Images = Iterator[tuple[str, Callable[[], NDArray]]]
Curve = Callable[[NDArray[np.float64], np.float64], NDArray[np.float64]]


def _original(patch: Patch, _: Options) -> Images:
    yield "original", patch.values


def _pointwise(name: str, curve: Curve) -> Callable[[Patch, Options], Images]:
    """An intensity curve, which is scaled by the largest magnitude in the whole patch."""

    def values(patch: Patch) -> NDArray[np.float64]:
        peak = np.float64(max(float(patch.voxels.max()), -float(patch.voxels.min())))
        with np.errstate(all="ignore"):
            return curve(patch.values().astype(np.float64), peak)

    return lambda patch, _: iter([(name, partial(values, patch))])


def _gradient(patch: Patch, options: Options) -> Images:
    def values() -> NDArray[np.float32]:
        near = patch.cut(grown(patch.box, 1, patch.geometry.shape))
        magnitude = sitk.GradientMagnitude(near.geometry.image(near.voxels), options.gradientUseSpacing)
        return sitk.GetArrayViewFromImage(magnitude)[near.region]

    yield "gradient", values


def _laplacian_of_gaussian(patch: Patch, options: Options) -> Images:
    def values(sigma: float) -> NDArray:
        image = sitk.LaplacianRecursiveGaussian(patch.geometry.image(patch.voxels), sigma, True)
        return sitk.GetArrayViewFromImage(image)[patch.box][patch.inside]

    for sigma in options.sigma:
        if (patch.geometry.shape[::-1] < np.maximum(np.ceil(sigma / patch.geometry.spacing) + 1, 4)).any():
            raise InputError(f"The image is too small for LoG with sigma {sigma:g}. Raise padDistance.")
        yield f"log-sigma-{sigma}-mm-3D".replace(".", "-"), partial(values, sigma)


FILTERS: dict[str, Callable[[Patch, Options], Images]] = {
    "Original": _original,
    "Wavelet": wavelet_images,
    "LoG": _laplacian_of_gaussian,
    "Square": _pointwise("square", lambda x, peak: (1 / np.sqrt(peak) * x) ** 2),
    "SquareRoot": _pointwise("squareroot", lambda x, peak: np.copysign(np.sqrt(np.abs(x) * peak), x)),
    "Logarithm": _pointwise(
        "logarithm", lambda x, peak: np.copysign(np.log(np.abs(x) + 1), x) * (peak / np.log(peak + 1))
    ),
    "Exponential": _pointwise("exponential", lambda x, peak: np.exp(np.log(peak) / peak * x)),
    "Gradient": _gradient,
}
