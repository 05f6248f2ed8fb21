"""Naming the phases and sequences beside the arterial one, from their pixels, descriptions and times."""

import re
from collections.abc import Mapping, Sequence

from hepacs.domain.result import Phase
from hepacs.imaging.dicom.stacks import Stack
from hepacs_workers.stages.phases import headers
from hepacs_workers.stages.phases.candidates import reconstruction_rank
from hepacs_workers.stages.phases.enhancement import Appearance
from hepacs_workers.stages.phases.overview import is_axial
from hepacs_workers.stages.phases.timing import moments

# Seconds after the arterial phase: the earliest, the usual and the latest.
_TIMES = {
    Phase.UNENHANCED: (-3600, -60, -45),
    Phase.PORTAL: (20, 40, 75),
    Phase.HEPATOBILIARY: (600, 1200, 3600),
    Phase.DELAYED: (75, 180, 900),
}
_FAT_SUPPRESSED = re.compile(r"\b(fs|fat ?sat|spair|spir|stir)\b")
_LONGEST_T2_ECHO_MS = 200
"""Past this only fluid is seen, as in MRCP."""
_SHARED = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID")


def taken_with(arterial: Stack, stacks: Sequence[Stack]) -> list[Stack]:
    """The other stacks that are whole, and for which the patient lay as for the arterial phase."""
    return [
        stack
        for stack in stacks
        if stack is not arterial
        and all(stack.middle.string(key) == arterial.middle.string(key) for key in _SHARED)
        and stack.modality == arterial.modality
        and not stack.defect
        and stack.count_is_met is not False
    ]


def name_phases(
    arterial: Stack, stacks: Sequence[Stack], appearances: Mapping[Stack, Appearance | None]
) -> dict[Stack, Phase]:
    """The best stack for each other phase. `appearances` are of those that were measured."""
    others, found = taken_with(arterial, stacks), {}
    if t2 := [stack for stack in others if _is_t2(stack)]:
        best = max(t2, key=lambda each: (is_axial(each), _is_fat_suppressed(each), len(each.frames)))
        found[best] = Phase.T2
    t1 = [stack for stack in others if not headers.exclusion(stack)]
    times = moments([arterial, *t1])
    venous = [times[stack] for stack in t1 if appearances.get(stack) is Appearance.VENOUS]
    has_hepatobiliary = arterial.source().contrast == "hepatobiliary"
    windows = {
        phase: each for phase, each in _TIMES.items() if has_hepatobiliary or phase != Phase.HEPATOBILIARY
    }
    ranks: dict[Phase, dict[Stack, tuple[float, ...]]] = {}
    for stack in t1:
        appearance, moment = appearances.get(stack), times[stack]
        delay, described = moment.since(times[arterial]), headers.described_phase(stack)
        phase: Phase | None
        if appearance and appearance.is_arterial:
            continue
        if described:
            phase = described
        elif delay is not None:
            phase = next((each for each, (first, _, last) in windows.items() if first <= delay <= last), None)
        elif appearance is Appearance.VENOUS:
            phase = Phase.PORTAL if moment.is_same(min(venous)) else Phase.DELAYED
        elif appearance is Appearance.UNENHANCED and moment < times[arterial]:
            phase = Phase.UNENHANCED
        else:
            is_last = appearance is Appearance.UNENHANCED and venous and moment > min(venous)
            phase = Phase.DELAYED if is_last else None
        if phase in windows:
            usual = windows[phase][1]
            shows_liver = appearance is not None
            rank = (shows_liver, is_axial(stack), bool(described), -abs((delay or usual) - usual))
            ranks.setdefault(phase, {})[stack] = (*rank, *reconstruction_rank(stack))
    return found | {max(each, key=each.__getitem__): phase for phase, each in ranks.items()}


def _is_t2(stack: Stack) -> bool:
    echo = stack.middle.number("EffectiveEchoTime", "EchoTime") or 0
    is_mrcp = echo > _LONGEST_T2_ECHO_MS or "mrcp" in stack.description.lower()
    return headers.other_kind(stack) == headers.T2_WEIGHTED and not is_mrcp


def _is_fat_suppressed(stack: Stack) -> bool:
    return bool(_FAT_SUPPRESSED.search(headers.words_of(stack.description)))
