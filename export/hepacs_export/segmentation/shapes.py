"""The outlines of real tumours, from masks that come without images, to be drawn into other livers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.nifti import is_nifti, read_nifti
from hepacs.imaging.resampling import resample
from hepacs.imaging.volume import TUMOUR
from hepacs.models.bundle import TrainingData
from hepacs_export.segmentation.fields import Chance, Slab
from hepacs_export.segmentation.nifti_folder import source_of
from hepacs_workers.stages.segment.preprocessing import axial_grid

_PIXEL_MM = 2.0


@dataclass(frozen=True, eq=False)
class TumourShape:
    """One patient's tumours in axial slices, cut to their box."""

    inside: NDArray[np.bool_]
    slice_mm: float

    @cached_property
    def size_mm(self) -> float:
        """The side of a cube of their volume."""
        return float(np.cbrt(np.count_nonzero(self.inside) * self.slice_mm * _PIXEL_MM**2))

    def depth(self, chance: Chance, centre: tuple[int, int], gap_mm: float, most_radius_mm: float) -> Slab:
        """The millimetres inside three of its slices, turned and scaled about `centre`; negative outside."""
        areas = np.count_nonzero(self.inside, axis=(1, 2))
        middle = chance.index(areas**0.7)
        radius_mm = _PIXEL_MM * np.sqrt(areas[middle] / np.pi)
        zoom = min(chance.scale(0.75, 1.4), most_radius_mm / radius_mm)
        gap = max(1, round(gap_mm / zoom / self.slice_mm))
        planes = np.pad(self.inside, ((gap, gap), (2, 2), (2, 2)))[middle : middle + 2 * gap + 1 : gap]
        across, down = chance.coordinates(centre)
        row, column = ndimage.center_of_mass(planes[1])
        at = [down / (zoom * _PIXEL_MM) + row, chance.sign() * across / (zoom * _PIXEL_MM) + column]
        depths = [ndimage.map_coordinates(_depth_pixels(plane), at, order=1, cval=-99) for plane in planes]
        return np.stack(depths, dtype=np.float32) * np.float32(zoom * _PIXEL_MM)


def _depth_pixels(inside: NDArray[np.bool_]) -> NDArray[np.float64]:
    if not inside.any():
        return np.full(inside.shape, -99.0)
    inward, outward = (ndimage.distance_transform_edt(side) for side in (inside, ~inside))
    return ndimage.gaussian_filter(np.where(inside, inward - 0.5, 0.5 - outward), 0.7)


def read_shapes(folder: Path) -> tuple[list[TumourShape], TrainingData]:
    """The tumours (label 2) of each NIfTI mask in `folder`, and their source.

    Raises InputError if no mask has one.
    """
    shapes = []
    for path in sorted(filter(is_nifti, folder.glob("[!.]*"))):
        labels, geometry = read_nifti(path)
        if box := bounding_box(labels == TUMOUR):
            part = geometry.cut(box)
            grid = axial_grid(part, _PIXEL_MM)
            inside = resample((labels[box] == TUMOUR).view(np.uint8), part, grid) > 0.5
            if inside.any():
                shapes.append(TumourShape(inside, float(grid.spacing[2])))
    if not shapes:
        raise InputError(f"{folder} holds no NIfTI mask with a tumour, which is the label {TUMOUR}.")
    return shapes, source_of(folder).model_copy(update={"patients": len(shapes)})
