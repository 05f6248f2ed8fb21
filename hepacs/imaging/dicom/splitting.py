"""Telling apart the echoes, image types and phases that share a series UID."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from hepacs.imaging.dicom.elements import seconds_of_day
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.geometry import heights, levels

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class SeriesPart(NamedTuple):
    name: str
    frames: list[Frame]
    phase_number: int = 0
    """Its place in time among the phases of its series, from 1; 0 if there are no others."""


Parts = list[SeriesPart]

# What kind of image a frame is. Each kind may still hold several phases.
_KINDS: dict[str, Callable[[Frame], str]] = {
    "type": lambda frame: "/".join(frame.image_type[2:]),
    "component": lambda frame: frame.component,
    "echo": lambda frame: frame.string("EchoNumbers"),
    "TE": lambda frame: frame.string("EffectiveEchoTime", "EchoTime"),
    "b": lambda frame: frame.string("DiffusionBValue"),
    "kernel": lambda frame: frame.string("ConvolutionKernel"),
}
_COUNTERS: dict[str, Callable[[Frame], float | None]] = {
    "temporal position": lambda frame: frame.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
    "acquisition": lambda frame: frame.number("FrameAcquisitionNumber", "AcquisitionNumber"),
}
_CLOCKS: tuple[Callable[[Frame], float | None], ...] = (
    lambda frame: frame.acquired_at,
    lambda frame: frame.dynamic_offset,
    lambda frame: seconds_of_day(frame.string("ContentTime")),
    lambda frame: frame.number("FrameAcquisitionNumber", "AcquisitionNumber"),
)
_HALF_DAY_S = 43_200


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def past_midnight(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Seconds of the day, counted on through midnight if they lie on both sides of it."""
    return times + 2 * _HALF_DAY_S * (times < np.nanmax(times, initial=0) - _HALF_DAY_S)


def split(frames: list[Frame]) -> Parts:
    """Parallel frames as named parts that each show a position once, phases in their order in time.

    Frames that cannot be told apart with certainty stay together, and are refused later as irregular.
    """
    places = levels(frames)
    depth = int(np.bincount(places).max())
    if places.max() == 0:
        return [SeriesPart("", frames)]
    if depth == 1:
        return _interleaved_phases(frames) or [SeriesPart("", frames)]
    for name, kind in _KINDS.items():
        groups = grouped(frames, kind)
        if 1 < len(groups) <= depth:
            return [
                part._replace(name=", ".join(filter(None, (f"{name} {value}".strip(), part.name))))
                for value, group in sorted(groups.items())
                for part in split(group)
            ]
    for parts in _ways_to_split(frames, depth):
        if len(parts) > 1 and all(levels(part.frames).max() + 1 == len(part.frames) for part in parts):
            return parts
    return [SeriesPart("", frames)]


def _ways_to_split(frames: list[Frame], depth: int) -> Iterator[Parts]:
    for parts in _by_counters(frames):
        if len(parts) == depth or _overlap(parts):
            yield parts
    for clock in _CLOCKS:
        yield _numbered(_by_pauses(frames, clock, depth))
    yield _numbered(_by_storage_order(frames, depth))


def _by_counters(frames: list[Frame]) -> Iterator[Parts]:
    for name, counter in _COUNTERS.items():
        groups = grouped(frames, counter)
        numbers = sorted(number for number in groups if number is not None)
        if 1 < len(numbers) == len(groups):
            yield [
                SeriesPart(f"{name} {number:g}", groups[number], phase_number)
                for phase_number, number in enumerate(numbers, 1)
            ]
    if parts := _by_start_times(frames):
        yield parts


def _by_start_times(frames: list[Frame]) -> Parts:
    """Where all slices of a phase bear the time at which it began."""
    times = past_midnight(np.array([frame.acquired_at for frame in frames], float))
    starts = np.unique(times)
    if np.isnan(times).any() or not 1 < len(starts) <= len(frames) / 4:
        return []
    return _numbered([[frames[i] for i in np.flatnonzero(times == start)] for start in starts])


def _overlap(parts: Parts) -> bool:
    """Whether all the parts pass through one stretch of the body, as phases do and table steps do not."""
    spans = [heights(part.frames) for part in parts]
    return max(span.min() for span in spans) < min(span.max() for span in spans)


def _interleaved_phases(frames: list[Frame]) -> Parts:
    """Phases whose slices fall between each other's repeat no position, and may even look regular."""
    for parts in filter(_overlap, _by_counters(frames)):
        gaps = np.diff(np.sort(heights(frames)))
        thickness = frames[0].number("SliceThickness") or 0
        is_2d_mr = frames[0].string("Modality") == "MR" and frames[0].string("MRAcquisitionType") != "3D"
        interleaved_2d = is_2d_mr and thickness < 1.5 * gaps.min()
        if not interleaved_2d:
            return parts
    return []


def _by_pauses(frames: list[Frame], clock: Callable[[Frame], float | None], depth: int) -> list[list[Frame]]:
    """Cuts at the longest pauses, since a clock may also run on from slice to slice."""
    times = np.array([clock(frame) for frame in frames], float)
    if np.isnan(times).any():
        return []
    times = past_midnight(times)
    order = np.argsort(times, kind="stable")
    pauses = np.diff(times[order])
    ranked = np.argsort(-pauses, kind="stable")
    if pauses[ranked[depth - 2]] <= pauses[ranked[depth - 1 :]].max(initial=0):
        return []
    return [[frames[i] for i in part] for part in np.split(order, np.sort(ranked[: depth - 1]) + 1)]


def _by_storage_order(frames: list[Frame], depth: int) -> list[list[Frame]]:
    """By instance and frame number, if these run phase by phase or position by position."""
    numbers = {frame: (frame.number("InstanceNumber") or 0, frame.frame_number or 0) for frame in frames}
    if len(set(numbers.values())) < len(frames):
        return []
    frames = sorted(frames, key=numbers.__getitem__)
    places = levels(frames)
    if len(frames) % depth == 0 and not np.ptp(places.reshape(-1, depth), axis=1).any():
        return [frames[phase::depth] for phase in range(depth)]
    passes, direction = [[frames[0]]], 0
    for frame, (before, here) in zip(frames[1:], pairwise(places.tolist()), strict=True):
        if here == before or (here - before) * direction < 0:
            passes.append([frame])
            direction = 0
        else:
            passes[-1].append(frame)
            direction = here - before
    return passes if len(passes) == depth else []


def _numbered(phases: list[list[Frame]]) -> Parts:
    return [
        SeriesPart(f"phase {phase_number}", phase, phase_number)
        for phase_number, phase in enumerate(phases, 1)
    ]
