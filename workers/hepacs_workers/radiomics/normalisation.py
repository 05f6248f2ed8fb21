"""Intensities as standard scores of the whole image."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from hepacs.domain.errors import InputError
from hepacs_workers.radiomics.compiled import kernel
from hepacs_workers.radiomics.settings import Options


def mean_and_deviation(voxels: NDArray) -> tuple[float, float]:
    # About a value of the image, or a large offset would swamp the variance.
    pivot = float(voxels[tuple(size // 2 for size in voxels.shape)])
    sums = np.zeros((2, voxels.shape[2]))
    for plane in voxels:
        _add_by_column(np.ascontiguousarray(plane), pivot, sums[0], sums[1])
    total, squares = sums.sum(axis=1)
    variance = (squares - total * total / voxels.size) / max(voxels.size - 1, 1)
    if not variance > 0:
        raise InputError("The image cannot be normalised: it is blank, or has values that are not finite.")
    return pivot + total / voxels.size, float(np.sqrt(variance))


@kernel
def _add_by_column(
    plane: NDArray, pivot: float, totals: NDArray[np.float64], squares: NDArray[np.float64]
) -> None:
    """A sum for each column lets the loop vectorise, as one sum in a fixed order would not."""
    for row in range(plane.shape[0]):
        for column in range(plane.shape[1]):
            value = plane[row, column] - pivot
            totals[column] += value
            squares[column] += value * value


def scaled(scores: NDArray[np.float64], options: Options) -> NDArray[np.float64]:
    """Standard `scores`, clipped and scaled in place."""
    if options.removeOutliers is not None:
        np.clip(scores, -options.removeOutliers, options.removeOutliers, out=scores)
    scores *= options.normalizeScale
    return scores


def normalised_by_itk(voxels: NDArray, options: Options) -> NDArray:
    """The whole image, with ITK's own rounding: on voxels that are not interpolated, that settles ties."""
    if not options.normalize:
        return voxels
    mean_and_deviation(voxels)
    return scaled(sitk.GetArrayFromImage(sitk.Normalize(sitk.GetImageFromArray(voxels))), options)
