"""The liver and each lesion, under the one name, number and colour that they have in every file."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import generate_uid
from scipy import ndimage

from hepacs.domain.codes import Code
from hepacs.domain.result import Diameter, Lesion, Result
from hepacs.imaging.boxes import bounding_box, corner, grown
from hepacs.imaging.volume import LIVER, Segmentation
from hepacs.report import wording
from hepacs_workers.stages.measure.region import lesion_regions
from hepacs_workers.writers import concepts

Colour = tuple[int, int, int]

# Told apart with any common colour blindness.
LIVER_COLOUR = (86, 180, 233)
LESION_COLOUR = (255, 106, 40)
DOUBTFUL_COLOUR = (240, 228, 66)


@dataclass(frozen=True, eq=False)
class Segment:
    number: int
    label: str
    finding: Code
    colour: Colour
    lesion: Lesion | None
    """None for the liver."""
    slices: range
    """From its first slice to its last."""
    mark: Diameter
    """Where a viewer shows its figures: a lesion's long axis, or a line of no length inside the liver."""
    tracking_uid: str = field(default_factory=lambda: generate_uid(None))

    def on_slice(self, segmentation: Segmentation, index: int) -> NDArray[np.bool_]:
        if self.lesion is None:
            return segmentation.mask.labels[index] != 0
        return np.equal(segmentation.lesion_map[index], self.lesion.number)


def colour_of(lesion: Lesion) -> Colour:
    return DOUBTFUL_COLOUR if lesion.doubtful else LESION_COLOUR


def by_importance(result: Result) -> list[Lesion]:
    return sorted(result.lesions, key=lambda lesion: (not lesion.is_index, lesion.doubtful, lesion.number))


def segments_of(result: Result, segmentation: Segmentation) -> list[Segment]:
    """The whole liver, then the lesions that lie within it, numbered without a gap."""
    labels = segmentation.mask.labels
    liver = range(len(labels))[box[0]] if (box := bounding_box(labels)) else range(0)
    segments = [Segment(1, "Liver", concepts.LIVER, LIVER_COLOUR, None, liver, _inside_liver(labels))]
    regions = lesion_regions(segmentation.lesion_map, segmentation.mask.geometry)
    for number, lesion in enumerate(result.lesions, 2):
        label = wording.lesion_name(lesion, result.hcc_recorded)
        finding = concepts.NEOPLASM if result.hcc_recorded and not lesion.doubtful else concepts.MASS
        extent = range(len(labels))[regions[lesion.number].box[0]]
        segments.append(Segment(number, label, finding, colour_of(lesion), lesion, extent, lesion.long_axis))
    return segments


def widest_slice(labels: NDArray[np.uint8]) -> int:
    return int(np.argmax([np.count_nonzero(plane) for plane in labels]))


def _inside_liver(labels: NDArray[np.uint8]) -> Diameter:
    index = widest_slice(labels)
    liver = labels[index] == LIVER
    box = grown(bounding_box(liver) or (slice(0, 0),) * 2, 1, liver.shape)
    depth = ndimage.distance_transform_cdt(liver[box])
    row, column = map(float, corner(box) + np.unravel_index(depth.argmax(), depth.shape))
    return Diameter(slice_index=index, start=(column, row), end=(column, row))
