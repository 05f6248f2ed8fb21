"""A picture of where a mask and its reference disagree most."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from hepacs.imaging.volume import LIVER, TUMOUR, Volume

_WIDTH = 420
_COLOURS = {LIVER: (60, 170, 255), TUMOUR: (255, 150, 0)}


def worst_slice_png(volume: Volume, predicted: NDArray[np.uint8], reference: NDArray[np.uint8]) -> bytes:
    """One slice three times: bare, with the reference's outlines, and with the prediction's."""
    liver_errors = np.count_nonzero((predicted > 0) != (reference > 0), axis=(1, 2))
    tumour_errors = np.count_nonzero((predicted == TUMOUR) != (reference == TUMOUR), axis=(1, 2))
    index = int(np.argmax(liver_errors + 10 * tumour_errors))
    plane = volume.voxels[index]
    low, high = (-60, 200) if volume.modality == "CT" else (0, max(float(np.percentile(plane, 99.5)), 1e-6))
    width_mm, height_mm = volume.geometry.spacing[:2] * plane.shape[::-1]
    size = (_WIDTH, int(np.clip(_WIDTH * height_mm / width_mm, 1, 3 * _WIDTH)))
    # Patients' left on the right and front at the top, however the file stores them.
    flipped = tuple(axis for axis in (0, 1) if volume.geometry.affine[1 - axis, 1 - axis] < 0)

    def shown(array: NDArray[np.generic]) -> NDArray[np.float32]:
        return np.asarray(
            Image.fromarray(np.flip(array, flipped).astype(np.float32)).resize(
                size, Image.Resampling.BILINEAR
            )
        )

    grey = np.interp(shown(plane), (low, high), (0, 255)).astype(np.uint8)
    panels = [np.dstack([grey] * 3) for _ in range(3)]
    for panel, labels in zip(panels[1:], (reference[index], predicted[index]), strict=True):
        for label, colour in _COLOURS.items():
            region = shown(labels >= label) > 0.5
            panel[region & ~ndimage.binary_erosion(region)] = colour
    file = io.BytesIO()
    Image.fromarray(np.hstack(panels)).save(file, "PNG")
    return file.getvalue()
