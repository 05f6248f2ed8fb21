"""When each stack was acquired, against the others and against the injection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepacs.imaging.dicom.elements import seconds_of_day
from hepacs.imaging.dicom.splitting import grouped, past_midnight
from hepacs.imaging.dicom.stacks import Stack

SAME_MOMENT_S = 2
_DAY_S = 86_400
_OTHER_CLOCK_S = 1800
"""Times further apart come from an injector with a wrong clock, or from an anonymiser."""


@dataclass(frozen=True, order=True)
class Moment:
    """Orders stacks by the clock, and by their numbers where the clock is missing or the same."""

    seconds: float
    """0 if not known."""
    numbers: tuple[float, ...]

    def is_same(self, other: "Moment") -> bool:
        return abs(self.seconds - other.seconds) <= SAME_MOMENT_S and self.numbers == other.numbers

    def since(self, other: "Moment") -> float | None:
        """None where the clock does not tell the two apart."""
        return (self.seconds - other.seconds or None) if self.seconds and other.seconds else None


def moments(stacks: Sequence[Stack]) -> dict[Stack, Moment]:
    clocks = past_midnight(np.array([stack.middle.acquired_at for stack in stacks], float))
    times = dict(zip(stacks, np.nan_to_num(clocks).tolist(), strict=True))
    if not all(times.values()):
        times = dict.fromkeys(stacks, 0.0)
    for start, together in grouped(stacks, times.__getitem__).items():
        if start and len(together) > 1:
            times |= {stack: start + (stack.middle.dynamic_offset or 0) for stack in together}
    return {stack: Moment(times[stack], _numbers(stack)) for stack in stacks}


def _numbers(stack: Stack) -> tuple[float, ...]:
    # One CT acquisition is often reconstructed into several series; on MR the number restarts in each.
    acquisition = stack.middle.number("AcquisitionNumber") if stack.modality == "CT" else None
    return (acquisition or stack.middle.number("SeriesNumber") or 0, stack.phase_number)


def seconds_after_injection(stack: Stack) -> float | None:
    frame = stack.middle
    start, acquired = seconds_of_day(frame.string("ContrastBolusStartTime")), frame.acquired_at
    if (
        not start
        or acquired is None
        or start == acquired
        or (stack.phase_number and frame.dynamic_offset is not None)
    ):
        return None
    delay = (acquired - start + _DAY_S / 2) % _DAY_S - _DAY_S / 2
    return delay if abs(delay) < _OTHER_CLOCK_S else None
