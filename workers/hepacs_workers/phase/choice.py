"""The choice among a study's stacks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hepacs.errors import InputError
from hepacs.result import SeriesVerdict, Status
from hepacs_workers.dicom.instances import Instance
from hepacs_workers.dicom.pixels import load_volume
from hepacs_workers.dicom.stacks import Stack, find_stacks
from hepacs_workers.volume import Segmentation, Volume


@dataclass(frozen=True, eq=False)
class PhaseChoice:
    status: Status
    reason: str
    verdicts: list[SeriesVerdict]
    stack: Stack | None = None
    volume: Volume | None = None
    segmentation: Segmentation | None = None


def choose_arterial(
    instances: Iterable[Instance],
    *,
    segment: Callable[[Volume], Segmentation],
    named_series: str | None = None,
    named_part: str | None = None,
    arterial_only: bool = False,
) -> PhaseChoice:
    """Takes the earliest phase of the named series, or of the first one described as arterial."""
    stacks = [s for s in find_stacks(instances) if named_series in (None, s.series_uid)]
    stacks = [s for s in stacks if named_part in (None, s.part)]
    if not stacks:
        return PhaseChoice(Status.SKIPPED, "There is no CT or MR series to analyse.", [])
    if not (named_series or arterial_only):
        stacks = [s for s in stacks if s.part or "art" in s.description.lower()]
    if not stacks:
        return PhaseChoice(Status.NEEDS_REVIEW, "No series is known to be arterial.", [])
    stack, reason = stacks[0], "It is the earliest arterial phase."
    try:
        volume = load_volume(stack)
    except InputError as error:
        return PhaseChoice(Status.FAILED, f"{stack.label}: {error}", [])
    verdict = SeriesVerdict(
        series_instance_uid=stack.series_uid,
        part=stack.part,
        images=len(stack.frames),
        chosen=True,
        reason=reason,
    )
    return PhaseChoice(Status.DONE, reason, [verdict], stack, volume)
