"""Applying a reader's corrections to a segmentation, one lesion at a time."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from scipy import ndimage

from hepacs.domain.edits import ClickEdit, DiameterEdit, Edit, JoinEdit, SplitEdit, StrokeEdit, VerdictEdit
from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.prompt import Point, Prompt
from hepacs.domain.result import ModelUse, Phase, Provenance
from hepacs.imaging.boxes import Box, bounding_box, corner, grown
from hepacs.imaging.volume import TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.stages.measure.region import Region, lesion_regions
from hepacs_workers.stages.segment.lesions import MAX_LESIONS, as_accepted

Outliner = Callable[[Prompt, Phase], tuple[Region, ModelUse]]
"""Gives the lesion across which a line lies, as it looks in a phase, and the model that outlined it."""

WIDEST_JOIN_MM = 20
_BRIDGE_MM = 3


def edited(seen: Segmentation, edits: Iterable[Edit], outliner: Outliner) -> Segmentation:
    """`seen` after the edits. Lesions keep their numbers, so some numbers may be left unused.

    Raises InputError, with the remedy, for an edit that cannot be made.
    """
    editor = _Editor(seen, outliner)
    for edit in edits:
        editor.apply(edit)
    return editor.segmentation()


def accepted(segmentation: Segmentation) -> Segmentation:
    """As the reader's own: every lesion counts, and they are numbered from the largest."""
    regions = lesion_regions(segmentation.lesion_map, segmentation.mask.geometry)
    order = sorted(regions, key=lambda number: -regions[number].volume_ml)
    lesion_map, diameters = np.zeros_like(segmentation.lesion_map), {}
    for new, old in enumerate(order, start=1):
        lesion_map[regions[old].box][regions[old].inside] = new
        if old in segmentation.diameters:
            diameters[new] = segmentation.diameters[old]
    return replace(
        segmentation,
        lesion_map=lesion_map,
        lesion_confidence=(None,) * len(order),
        doubtful=frozenset(),
        confidence=None,
        evidence=Evidence.SITE,
        liver_provenance=as_accepted(segmentation.liver_provenance),
        lesion_provenance=tuple(as_accepted(segmentation.provenance_of(old)) for old in order),
        diameters=diameters,
        diameter_model=segmentation.diameter_model if diameters else None,
    )


class _Editor:
    def __init__(self, seen: Segmentation, outliner: Outliner) -> None:
        self._seen, self._outliner, self._geometry = seen, outliner, seen.mask.geometry
        self._map, self._liver = seen.lesion_map.copy(), seen.mask.labels > 0
        self._provenance = [seen.provenance_of(number + 1) for number in range(len(seen.lesion_confidence))]
        self._doubtful, self._diameters = set(seen.doubtful), dict(seen.diameters)
        self._liver_provenance, self._model = seen.liver_provenance, seen.diameter_model
        self._drawn_on: dict[int, Phase] = {}

    def segmentation(self) -> Segmentation:
        labels = self._liver.astype(np.uint8)
        regions = lesion_regions(self._map, self._geometry)
        for region in regions.values():
            labels[region.box][region.inside] = TUMOUR
        return replace(
            self._seen,
            mask=Mask(labels, self._geometry),
            lesion_map=self._map,
            lesion_confidence=(None,) * len(self._provenance),
            doubtful=frozenset(self._doubtful & regions.keys()),
            liver_provenance=self._liver_provenance,
            lesion_provenance=tuple(self._provenance),
            diameters={number: each for number, each in self._diameters.items() if number in regions},
            diameter_model=self._model,
        )

    def apply(self, edit: Edit) -> None:
        match edit:
            case DiameterEdit():
                self._outline(_prompt(start=edit.start, end=edit.end), edit.phase)
            case ClickEdit():
                self._click(edit)
            case StrokeEdit():
                self._stroke(edit)
            case JoinEdit():
                self._join(*edit.lesions)
            case SplitEdit():
                self._split(edit)
            case VerdictEdit(tool="confirm"):
                self._region(edit.lesion)
                self._changed(edit.lesion, as_accepted(self._provenance[edit.lesion - 1]))
            case VerdictEdit():
                self._remove(edit.lesion)

    def _region(self, number: int) -> Region:
        box = bounding_box(self._map == number) if 1 <= number <= len(self._provenance) else None
        if box is None:
            raise InputError(f"There is no lesion {number}, or it has been removed.")
        return Region(self._map[box] == number, box, self._geometry)

    def _new_number(self) -> int:
        if len(self._provenance) == MAX_LESIONS:
            raise InputError(f"The limit is {MAX_LESIONS} lesions, with those removed since the last save.")
        self._provenance.append(Provenance.DRAWN)
        return len(self._provenance)

    def _changed(self, number: int, provenance: Provenance) -> None:
        """The lesion now counts. Once it is changed by hand, a line no longer gives its size."""
        self._provenance[number - 1] = provenance
        self._doubtful.discard(number)
        if provenance is Provenance.DRAWN:
            self._diameters.pop(number, None)

    def _remove(self, number: int) -> None:
        region = self._region(number)
        self._map[region.box][region.inside] = 0
        self._diameters.pop(number, None)

    def _outline(self, prompt: Prompt, phase: Phase, number: int | None = None) -> None:
        """It replaces the lesion that holds most of it, and takes in each that lies mostly within it."""
        region, self._model = self._outliner(prompt, phase)
        shared = np.bincount(self._map[region.box][region.inside])
        replaced = {
            each: size
            for each in (np.flatnonzero(shared[1:]) + 1).tolist()
            if 2 * shared[each] > min(size := int(self._region(each).inside.sum()), shared.sum())
        }
        for each in {*replaced, *filter(None, [number])}:
            self._remove(each)
        number = number or max(replaced, key=replaced.__getitem__, default=None) or self._new_number()
        part = self._map[region.box]
        if not (free := region.inside & (part == 0)).any():
            raise InputError("This line lies wholly in other lesions. Join them, or draw it across one.")
        part[free] = number
        self._changed(number, Provenance.PROMPTED)
        self._diameters[number], self._drawn_on[number] = prompt, phase

    def _click(self, click: ClickEdit) -> None:
        lengths_away = {
            number: float(np.linalg.norm(np.mean([line.start, line.end], axis=0) - click.point))
            / line.length_mm
            for number, line in self._diameters.items()
            if line.phase is Phase.ARTERIAL
        }
        number = min(lengths_away, key=lengths_away.__getitem__, default=None)
        if number is None or lengths_away[number] > 0.8:
            raise InputError(
                "A click corrects a lesion that was outlined from a diameter, and there is none near it."
                " Draw its diameter first, or use the brush."
            )
        line = dict(self._diameters[number])
        line[click.tool] = (*line[click.tool], click.point)
        self._outline(_prompt(**line), self._drawn_on.get(number, click.phase), number)

    def _stroke(self, stroke: StrokeEdit) -> None:
        box, painted = _painted(stroke, self._geometry)
        part = self._map[box]
        if stroke.structure == "liver":
            if (self._liver[box][painted] != (stroke.tool == "brush")).any():
                self._liver[box][painted] = stroke.tool == "brush"
                self._liver_provenance = Provenance.DRAWN
        elif stroke.tool == "erase":
            for number in np.unique(part[painted & (part > 0)]).tolist():
                self._provenance[number - 1] = Provenance.DRAWN
                self._diameters.pop(number, None)
            part[painted] = 0
        elif (free := painted & (part == 0)).any():
            touched = part[ndimage.binary_dilation(painted) & (part > 0)]
            number = int(np.bincount(touched).argmax()) if touched.size else self._new_number()
            part[free] = number
            self._changed(number, Provenance.DRAWN)

    def _join(self, *numbers: int) -> None:
        """With a bridge where they are nearest, so that the lesion is in one piece."""
        kept, other = sorted(numbers)
        if kept == other:
            raise InputError("Choose two different lesions to join.")
        boxes = zip(self._region(kept).box, self._region(other).box, strict=True)
        around = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in boxes)
        spacing = self._geometry.spacing[::-1]
        part = self._map[grown(around, 1, self._map.shape)]
        path_mm = sum(ndimage.distance_transform_edt(part != each, spacing) for each in numbers)
        if (gap := float(np.min(path_mm))) > WIDEST_JOIN_MM:
            raise InputError(
                f"These lesions are {gap:.0f} mm apart, and the limit for joining is {WIDEST_JOIN_MM} mm."
                " If they are one tumour, draw its diameter."
            )
        part[(part == other) | ((part == 0) & (path_mm <= gap + _BRIDGE_MM))] = kept
        self._diameters.pop(other, None)
        self._changed(kept, Provenance.DRAWN)

    def _split(self, cut: SplitEdit) -> None:
        voxels = filter(None, map(self._geometry.voxel_at, np.linspace(cut.start, cut.end, 400)))
        if not (crossed := [number for voxel in voxels if (number := self._map[voxel])]):
            raise InputError("The line crosses no lesion.")
        region = self._region(number := int(np.bincount(crossed).argmax()))
        inside = np.argwhere(region.inside) + corner(region.box)
        across = np.cross(np.subtract(cut.end, cut.start), cut.towards)
        beyond = (inside @ region.steps + self._geometry.affine[:3, 3] - cut.start) @ across > 0
        smaller = inside[beyond if beyond.mean() < 0.5 else ~beyond]
        if not len(smaller):
            raise InputError("The line leaves the whole lesion on one side.")
        new = self._new_number()
        self._map[tuple(smaller.T)] = new
        self._provenance[number - 1] = Provenance.DRAWN
        self._diameters.pop(number, None)
        if number in self._doubtful:
            self._doubtful.add(new)


def _prompt(**fields: Any) -> Prompt:
    try:
        return Prompt(**fields)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"This cannot be outlined: {cause}.") from error


def _painted(stroke: StrokeEdit, geometry: Geometry) -> tuple[Box, NDArray[np.bool_]]:
    """The voxels under a stroke, in a box with a voxel to spare."""
    centres = np.linalg.solve(geometry.affine, _along(stroke.points, stroke.radius_mm / 2).T)[2::-1].T
    reach = np.ceil(stroke.radius_mm * np.linalg.norm(np.linalg.inv(geometry.affine[:3, :3]), axis=1))[::-1]
    if stroke.axis is not None:
        centres[:, stroke.axis], reach[stroke.axis] = np.rint(centres[0, stroke.axis]), 0
    offsets = np.argwhere(np.ones((2 * reach + 1).astype(int), bool)) - reach.astype(int)
    to_mm, whole = geometry.affine[:3, 2::-1].T, np.zeros(geometry.shape, bool)
    for centre in centres:
        voxels = offsets + np.rint(centre).astype(int)
        is_under = (np.linalg.norm((voxels - centre) @ to_mm, axis=1) <= stroke.radius_mm) | ~offsets.any(1)
        whole[tuple(voxels[is_under & ((voxels >= 0) & (voxels < geometry.shape)).all(axis=1)].T)] = True
    if (box := bounding_box(whole)) is None:
        raise InputError("The stroke lies outside the images.")
    box = grown(box, 1, geometry.shape)
    return box, whole[box]


def _along(points: tuple[Point, ...], step_mm: float) -> NDArray[np.float64]:
    """Evenly spaced points of a path, as (x, y, z, 1)."""
    path = np.column_stack([points, np.ones(len(points))])
    travelled = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    stops = np.linspace(0, travelled[-1], int(np.ceil(travelled[-1] / step_mm)) + 1)
    return np.column_stack([np.interp(stops, travelled, each) for each in path.T])
