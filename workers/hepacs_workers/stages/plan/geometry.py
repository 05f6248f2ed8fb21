"""What a resection would remove and leave, and how near its cut would come to the lesions."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial

from hepacs.domain import couinaud
from hepacs.domain.errors import InputError
from hepacs.domain.result import Resection
from hepacs.imaging.boxes import bounding_box, corner, grown
from hepacs_workers.stages.anatomy.grids import VOXEL_MM
from hepacs_workers.stages.anatomy.maps import Anatomy

DEEPEST_WEDGE_MM = 30
_LISTED_SHARE = 0.1
"""Of a lesion, for a segment to be named as holding it."""
_FISSURE_MM = 12
"""The hilum, the vena cava's groove and other clefts up to twice as wide give no access for a wedge."""
_COARSE = 3


@dataclass(frozen=True, eq=False)
class Wedge:
    removed: NDArray[np.bool_]
    depth_mm: float
    """Of the deepest lesion's nearest point below the liver's surface."""


def _gap_mm(between_centres: float) -> float:
    """Between two shapes' surfaces, from the least distance between their voxels' centres."""
    return max(between_centres - VOXEL_MM / 2, 0.0)


def _border_points(region: NDArray[np.bool_]) -> NDArray[np.float64]:
    """In mm from the grid's first voxel."""
    if (box := bounding_box(region)) is None:
        return np.empty((0, 3))
    border = region[box] & ~ndimage.binary_erosion(region[box])
    return np.asarray((np.argwhere(border) + corner(box)) * VOXEL_MM)


class ResectionGeometry:
    """Make one for each liver: its first answer takes some tenths of a second, and the next are instant."""

    def __init__(self, anatomy: Anatomy) -> None:
        self._anatomy, self._facts = anatomy, anatomy.facts
        self._segments = anatomy.segments
        self._tumour = np.isin(anatomy.lesion_map, anatomy.facts.counted)
        filled = anatomy.liver > 0
        self._filled, self._numbers = filled, anatomy.territories[filled]
        whole, tumour = (each[filled].astype(float) for each in (anatomy.liver, anatomy.tumour))
        self._tumour_ml = tumour * (self._facts.liver_ml - self._facts.tumour_free_ml) / max(tumour.sum(), 1)
        self._free_ml = (whole - tumour) * self._facts.tumour_free_ml / max((whole - tumour).sum(), 1)
        self._free_by_segment = np.bincount(self._numbers, self._free_ml, 9)
        self._whole_by_segment = self._free_by_segment + np.bincount(self._numbers, self._tumour_ml, 9)

    def volumes_ml(self, segments: Collection[int]) -> tuple[float, float]:
        """With their lesions, and without."""
        chosen = list(segments)
        return float(self._whole_by_segment[chosen].sum()), float(self._free_by_segment[chosen].sum())

    def reached_by(self, lesion: int, least_share: float = 0) -> frozenset[int]:
        """The segments that hold more than this share of a lesion."""
        counts = np.bincount(self._segments[self._anatomy.lesion_map == lesion], minlength=9)
        return frozenset(np.flatnonzero(counts > least_share * counts.sum()).tolist())

    def leaves_tumour(self, segments: Collection[int]) -> bool:
        return any(not self.reached_by(number) <= set(segments) for number in self._facts.counted)

    def location_of(self, lesion: int) -> frozenset[int]:
        return self.reached_by(lesion, _LISTED_SHARE)

    @cached_property
    def _distance(self) -> NDArray[np.float64]:
        """From each voxel to the nearest that a counted lesion fills."""
        return np.asarray(ndimage.distance_transform_edt(~self._tumour, VOXEL_MM))

    @cached_property
    def clearances_mm(self) -> dict[int, float]:
        """From the counted lesions to each segment. There must be such a lesion."""
        inside = self._segments > 0
        numbers, distances = self._segments[inside], self._distance[inside]
        return {each: _gap_mm(float(distances[numbers == each].min(initial=np.inf))) for each in range(1, 9)}

    @cached_property
    def large_veins(self) -> NDArray[np.bool_]:
        """Those at least three voxels wide, which is about 6 mm."""
        return np.asarray(ndimage.binary_opening(self._anatomy.veins > 0))

    @cached_property
    def _vein_walls(self) -> spatial.KDTree:
        return spatial.KDTree(_border_points(self.large_veins))

    def vein_distance_mm(self, lesion: int) -> float | None:
        """None if no large vein was found."""
        points = _border_points(self._anatomy.lesion_map == lesion)
        if not (self._vein_walls.n and len(points)):
            return None
        return round(_gap_mm(float(self._vein_walls.query(points)[0].min())), 1)

    def anatomical(self, segments: Collection[int], name: str = "") -> Resection:
        """The resection of any segments, numbered 1 to 8. Its margin is 0 if it leaves part of a lesion.

        Raises InputError for no segment, for all eight, and where there is no counted lesion.
        """
        chosen = frozenset(segments)
        left = set(range(1, 9)) - chosen
        if not chosen or not left or len(chosen | left) != 8:
            raise InputError("Choose one to seven of the segments 1 to 8.")
        if not self._tumour.any():
            raise InputError("There is no lesion to resect.")
        margin = min(self.clearances_mm[each] for each in left)
        if not np.isfinite(margin):
            raise InputError("These segments are the whole liver.")
        resection = self._resection(name or couinaud.resection_name(chosen), chosen, self.volumes_ml(left)[1])
        removed, intervals = self.volumes_ml(chosen)[0], {}
        if errors := self._facts.errors:
            spread, free = errors.in_share_of(chosen), self._facts.tumour_free_ml
            low = max(resection.remnant_fraction - spread, 0)
            high = min(resection.remnant_fraction + spread, 1)
            intervals = {
                "remnant_fraction": (round(low, 3), round(high, 3)),
                "remnant_ml": (round(low * free), round(high * free)),
                "removed_ml": (round(max(removed - spread * free, 0)), round(removed + spread * free)),
                "margin_mm": (round(max(margin - errors.border_mm, 0)), round(margin + errors.border_mm)),
            }
        known = {"removed_ml": round(removed, 1), "margin_mm": round(margin, 1), "intervals": intervals}
        return resection.model_copy(update=known)

    def non_anatomical(self, margin_mm: float) -> Resection:
        wedge = self.wedge(margin_mm)
        remnant = float(self._free_ml[~wedge.removed[self._filled]].sum())
        segments = frozenset().union(*map(self.location_of, self._facts.counted))
        cautions = []
        if (self.large_veins & wedge.removed).any():
            cautions.append(
                "it would cut a large vein, and the liver that depends on that is counted as remnant"
            )
        if wedge.depth_mm > DEEPEST_WEDGE_MM:
            cautions.append(f"it lies too deep, {wedge.depth_mm:.0f} mm below the surface")
        known = {"kind": "NAR", "margin_mm": margin_mm, "cautions": cautions}
        return self._resection(couinaud.WEDGE, segments, remnant).model_copy(update=known)

    def wedge(self, margin_mm: float) -> Wedge:
        """Each lesion with its margin, and the liver between that and the nearest surface."""
        outside = spatial.KDTree(self._surface_points())
        path, deepest = self._tumour.copy(), 0.0
        for number in self._facts.counted:
            lesion = self._anatomy.lesion_map == number
            points = _border_points(lesion)
            distances, exits = outside.query(points)
            start = int(distances.argmin())
            way = outside.data[exits[start]] - points[start]
            deepest = max(deepest, distances[start] - _COARSE * VOXEL_MM / 2)
            for share in np.linspace(0, 1, int(distances[start] / VOXEL_MM) + 2):
                voxels = np.rint((points + share * way) / VOXEL_MM).astype(int)
                path.flat[np.ravel_multi_index(tuple(voxels.T), path.shape, mode="clip")] = True
        box = grown(bounding_box(path) or (), margin_mm / VOXEL_MM + 1, path.shape)
        removed = np.zeros_like(path)
        removed[box] = ndimage.distance_transform_edt(~path[box], VOXEL_MM) <= margin_mm + VOXEL_MM / 4
        return Wedge(removed & self._filled, deepest)

    def removed_by(self, resection: Resection) -> NDArray[np.bool_]:
        """On the anatomy's grid."""
        if resection.kind == "NAR":
            return self.wedge(resection.margin_mm).removed & (self._segments > 0)
        return np.isin(self._segments, list(couinaud.numbers(resection.segments)))

    def _surface_points(self) -> NDArray[np.float64]:
        """Just outside the liver, once its clefts are closed."""
        step = _COARSE * VOXEL_MM
        border = int(_FISSURE_MM / step) + 2
        liver = np.pad(self._segments[::_COARSE, ::_COARSE, ::_COARSE] > 0, border)
        near = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~liver, step) <= _FISSURE_MM)
        closed = liver | (ndimage.distance_transform_edt(near, step) > _FISSURE_MM)
        return np.asarray((np.argwhere(ndimage.binary_dilation(closed) & ~closed) - border) * step)

    def _resection(self, name: str, segments: frozenset[int], remnant_ml: float) -> Resection:
        return Resection(
            name=name,
            kind="AR",
            segments=couinaud.numerals(segments),
            removed_ml=round(self._facts.liver_ml - remnant_ml, 1),
            remnant_ml=round(remnant_ml, 1),
            remnant_fraction=round(remnant_ml / max(self._facts.tumour_free_ml, 1e-9), 3),
            margin_mm=0,
        )
