"""Measuring the stacks that could be arterial, with as few segmentations as will do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.splitting import grouped
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Geometry, Mask, Segmentation, Volume
from hepacs_workers.stages.phases import headers
from hepacs_workers.stages.phases.aorta import Aorta, find_aorta
from hepacs_workers.stages.phases.enhancement import Enhancement, Stage, measure
from hepacs_workers.stages.phases.overview import corners_of, is_axial, mask_on, survey
from hepacs_workers.stages.phases.timing import Moment, moments

_MAX_TRIES = 3
"""Segmentations spent on finding the liver in one frame of reference."""
_MIN_LIVER_ML = 150


@dataclass(eq=False)
class Candidate:
    stack: Stack
    moment: Moment
    defect: str | None
    view: Volume | None = None
    aorta: Aorta | None = None
    enhancement: Enhancement | None = None
    liver_share: float = 0
    """How much it shows of the largest liver that was found."""
    has_own_liver: bool = False

    @property
    def stage(self) -> Stage | None:
        return self.enhancement.stage if self.enhancement else None

    def measure_with(self, mask: Mask) -> None:
        if self.view and self.aorta:
            labels = mask_on(mask, self.view.geometry)
            self.enhancement = measure(self.view, self.aorta, labels)
            shown_ml = np.count_nonzero(labels) * self.view.geometry.voxel_ml
            self.liver_share = self.liver_share or shown_ml / max(_liver_ml(mask), _MIN_LIVER_ML)


class Examiner:
    """Keeps the one volume that was segmented last, which is usually the one chosen."""

    def __init__(self, segment: Callable[[Volume], Segmentation]) -> None:
        self._segment = segment
        self._last: tuple[Stack, Volume, Segmentation] | None = None

    def segmented(self, stack: Stack) -> tuple[Volume, Segmentation]:
        if not self._last or self._last[0] is not stack:
            self._last = None
            volume = load_volume(stack)
            self._last = stack, volume, self._segment(volume)
        return self._last[1:]

    def measure_again(self, candidate: Candidate) -> None:
        try:
            candidate.measure_with(self.segmented(candidate.stack)[1].mask)
            candidate.has_own_liver = True
        except InputError as error:
            candidate.defect = str(error)

    def examine(self, candidates: Sequence[Candidate]) -> None:
        for candidate in candidates:
            try:
                candidate.view = survey(candidate.stack)
            except InputError as error:
                candidate.defect = candidate.defect or str(error)
            else:
                candidate.aorta = find_aorta(candidate.view)
        seen = [candidate for candidate in candidates if candidate.view]
        for group in grouped(seen, lambda each: each.stack.middle.string("FrameOfReferenceUID")).values():
            if found := self._find_liver(group):
                owner, liver = found
                owner.has_own_liver = True
                for candidate in group:
                    candidate.measure_with(liver)

    def _find_liver(self, group: list[Candidate]) -> tuple[Candidate, Mask] | None:
        """Tries the likeliest arterial stack, and another only if it may show more of the liver."""
        best, largest_ml = None, float(_MIN_LIVER_ML)
        tried: list[tuple[float, float]] = []
        for candidate in sorted((each for each in group if not each.defect), key=_first_guess, reverse=True):
            low, high = _span(candidate.stack.geometry)
            if any(low > start - 30 and high < end + 30 for start, end in tried):
                continue
            try:
                mask = self.segmented(candidate.stack)[1].mask
            except InputError as error:
                candidate.defect = str(error)
                continue
            tried.append((low, high))
            if (volume_ml := _liver_ml(mask)) > largest_ml:
                best, largest_ml = (candidate, mask), volume_ml
                if not mask.labels[[0, -1]].any():
                    break  # It is whole.
            if len(tried) == _MAX_TRIES:
                break
        return best


def candidates_from(stacks: Sequence[Stack]) -> list[Candidate]:
    """In order of time."""
    candidates = [
        Candidate(stack, moment, _fragment(stack) if headers.is_fragment(stack) else stack.defect)
        for stack, moment in moments(stacks).items()
    ]
    return sorted(candidates, key=lambda candidate: candidate.moment)


def _fragment(stack: Stack) -> str:
    return stack.damage or f"slices are missing: it has only {len(stack.frames)} of those that it announces"


def reconstruction_rank(stack: Stack) -> tuple[float, ...]:
    """Among images of one moment: axial, as acquired, of a soft kernel, the first echo, and near 2.5 mm."""
    frame = stack.middle
    return (
        is_axial(stack),
        frame.image_type[1:2] != ("SECONDARY",),
        not headers.has_sharp_kernel(stack),
        -(frame.number("EffectiveEchoTime", "EchoTime") or 0),
        -abs(np.log(stack.geometry.spacing[2] / 2.5)),
    )


def _first_guess(candidate: Candidate) -> tuple[float, ...]:
    """Before the liver is known: the latest stack whose aorta is bright against the body as a whole."""
    assert candidate.aorta
    aorta = candidate.aorta
    lumen = float(np.median(aorta.lumen * (aorta.standing_out > 0)))
    bright = lumen > (210 if candidate.stack.modality == "CT" else 4 * aorta.tissue)
    brightness = 0 if bright else lumen / max(aorta.tissue, 1) if candidate.stack.modality == "MR" else lumen
    return (
        is_axial(candidate.stack),
        bright,
        brightness,
        candidate.moment.seconds,
        *reconstruction_rank(candidate.stack),
    )


def _span(geometry: Geometry) -> tuple[float, float]:
    heights = corners_of(geometry)[:, 2]
    return heights.min(), heights.max()


def _liver_ml(mask: Mask) -> float:
    return np.count_nonzero(mask.labels) * mask.geometry.voxel_ml
