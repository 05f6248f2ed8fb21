"""Telling a mask's lesions apart."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Provenance
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.volume import TUMOUR, Mask, Segmentation

MAX_LESIONS = 255


def number_lesions(tumour: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The connected parts numbered from the largest, and the count of voxels in each."""
    parts, count = ndimage.label(tumour, np.ones((3, 3, 3)))
    found = parts[tumour] - 1
    sizes = np.bincount(found, minlength=count)
    order = np.argsort(-sizes, kind="stable")
    parts[tumour] = np.argsort(order)[found] + 1
    return parts, sizes[order]


def sphere_diameter_mm(volume_ml: NDArray[np.floating] | float) -> NDArray[np.float64]:
    """A lesion's size, as the diameter of a ball of its volume."""
    return np.cbrt(6000 / np.pi * np.asarray(volume_ml))


def from_person(mask: Mask) -> Segmentation:
    """A mask that a person drew or corrected. All its lesions count, and it weakens no figure's evidence."""
    lesion_map = np.zeros(mask.labels.shape, np.uint8)
    tumour = mask.labels == TUMOUR
    count = 0
    if box := bounding_box(tumour):
        numbers, sizes = number_lesions(tumour[box])
        if (count := len(sizes)) > MAX_LESIONS:
            raise InputError(
                f"The mask has {count:,} lesions, and the limit is {MAX_LESIONS}. Remove stray voxels."
            )
        lesion_map[box] = numbers
    drawn = Provenance.DRAWN
    return Segmentation(
        mask, lesion_map, (None,) * count, frozenset(), None, Evidence.SITE, None, drawn, (drawn,) * count
    )
