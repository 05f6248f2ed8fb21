"""Which stack of a study is which sequence, from its headers and its time beside the arterial phase."""

import re
from collections.abc import Sequence

from hepacs.imaging.dicom.stacks import Stack
from hepacs_workers.stages.phases import headers
from hepacs_workers.stages.phases.candidates import reconstruction_rank
from hepacs_workers.stages.phases.overview import is_axial
from hepacs_workers.stages.phases.timing import moments

_NAMES = {
    "unenhanced": headers.UNENHANCED,
    "portal": headers.PORTAL,
    "hepatobiliary": re.compile(r"\b(hbp|hepatobiliary|(1[5-9]|2\d|30) ?min)\b|肝胆"),
}
# Seconds after the arterial phase: the earliest, the usual and the latest.
_TIMES = {"unenhanced": (-3600, -60, -45), "portal": (20, 40, 75), "hepatobiliary": (600, 1200, 3600)}
_FAT_SUPPRESSED = re.compile(r"\b(fs|fat ?sat|spair|spir|stir)\b")
_LONGEST_T2_ECHO_MS = 200
"""Past this only fluid is seen, as in MRCP."""
_SHARED = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID")


def find_sequences(stacks: Sequence[Stack], arterial: Stack) -> dict[str, Stack]:
    """Those that are whole, and for which the patient lay as for the arterial phase."""
    others = [
        stack
        for stack in stacks
        if (stack.series_uid, stack.part) != (arterial.series_uid, arterial.part)
        and all(stack.middle.string(key) == arterial.middle.string(key) for key in _SHARED)
        and stack.modality == arterial.modality
        and not stack.defect
        and stack.count_is_met is not False
    ]
    found = {"arterial": arterial}
    if t2 := [stack for stack in others if _is_t2(stack)]:
        found["t2"] = max(
            t2, key=lambda each: (is_axial(each), _says(each, _FAT_SUPPRESSED), len(each.frames))
        )
    t1 = [stack for stack in others if not headers.exclusion(stack)]
    times = moments([arterial, *t1])
    for sequence, (earliest, usual, latest) in _TIMES.items():
        ranks = {}
        for stack in t1:
            delay = times[stack].since(times[arterial])
            in_time = delay is not None and earliest <= delay <= latest
            named = headers.named_phase(stack)
            if (named and _says(stack, _NAMES[sequence])) or (not named and in_time):
                nearness = -abs((delay or usual) - usual)
                ranks[stack] = (is_axial(stack), bool(named), nearness, *reconstruction_rank(stack))
        if ranks:
            found[sequence] = max(ranks, key=ranks.__getitem__)
    if arterial.source().contrast != "hepatobiliary":
        found.pop("hepatobiliary", None)
    return found


def _is_t2(stack: Stack) -> bool:
    echo = stack.middle.number("EffectiveEchoTime", "EchoTime") or 0
    is_mrcp = echo > _LONGEST_T2_ECHO_MS or "mrcp" in stack.description.lower()
    return headers.other_kind(stack) == headers.T2_WEIGHTED and not is_mrcp


def _says(stack: Stack, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(headers.words_of(stack.description)))
