"""What a stack's headers say of it. Descriptions are free text, so only whole words count."""

import re
from dataclasses import replace

import numpy as np

from hepacs.domain.result import Phase
from hepacs.imaging.dicom.elements import items
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.geometry import SAME_POSITION_MM, heights, missing_geometry
from hepacs.imaging.dicom.stacks import Stack
from hepacs_workers.stages.phases.overview import is_axial

T2_WEIGHTED = "T2-weighted"
_MIN_EXTENT_MM = 50
_LONGEST_T1_ECHO_MS = 12
_LONGEST_T1_REPETITION_MS = 400
_THICKEST_REFORMAT_MM = 7
_USUAL_KEV = (55, 90)
"""Iodine is then about as bright as in a conventional scan at 80 to 140 kV."""
_KEV_LIKE_120_KV = 70

# Each kind of image that is never analysed: the values of Image Type, and the description, that show it.
_OTHER_KINDS: tuple[tuple[str, str, str], ...] = (
    ("a localizer", "LOCALIZER", r"\b(locali[sz]er|scout|topogram|surview|scanogram)\b"),
    ("a subtraction", "SUB|SUBTRACTION|SUBTRACTED|COMBINED", r"\b(sub|subs|subt|subtra[ck]t\w*)\b"),
    (
        "a reformat or projection",
        r"(.* )?(MIP|MINIP|VRT)([ _].*)?|PROJECTION IMAGE|M(AX|IN)_IP|SCREEN SAVE",
        r"\b(mip|minip|vrt)\b",
    ),
    ("diffusion-weighted", "DIFFUSION|ADC|TRACEW", r"\b(dwi|adc|diff|diffusion)\b"),
    (
        "a map, not a magnitude image",
        r"P|R|I|PHASE|REAL|IMAGINARY|.*[ _]MAP|FF|FAT_FRAC\w*|MAT_\w+|EFF_ATOMIC_NUM",
        r"\b(fat ?frac\w*|pdff|iodine (map|density|overlay))\b",
    ),
)
_DIXON_KINDS: tuple[tuple[str, str, str], ...] = (
    ("a Dixon fat image", "FAT|F", r"^fat\b(?! ?(sat|sup))| (f|fat)$"),
    ("an in-phase image", "IN_PHASE|IP", r"\bin ?phase\b| (in|ip)$"),
    (
        "an opposed-phase image",
        "OPP_PHASE|OUT_PHASE|OUT_OF_PHASE|OP",
        r"\b(out|out of|opp|opposed) ?phase\b| (opp|op|out)$",
    ),
)
_SPECTRAL_KINDS: tuple[tuple[str, str, str], ...] = (
    (
        "a virtual unenhanced image",
        "VNC|VUE|.*[ _]VNC",
        r"\b(vnc|vue|virtual (non|un) ?(contrast|enhanced))\b",
    ),
    (
        "a map, not a magnitude image",
        "ELECTRON_DENSITY",
        r"\b(z ?eff\w*|eff\w* z|electron density|iodine (no )?water|water iodine)\b",
    ),
)
_NOT_HOUNSFIELD = re.compile(r"MGML|MG/.*|Z_EFF|ED|EDW|PCT")
_REFORMAT = re.compile(r"REFORMATTED|(.* )?MPR([ _].*)?")
_KEV = re.compile(r"(?<!\d)(\d{2,3}) ?kev\b|\bmono ?(?:e|plus|energetic)? (\d{2,3})\b")
_BALANCED = re.compile(r"\b(tfi|trufi|true ?fisp|fiesta|btfe|bffe|b?ssfp)\b")
_SHARP_KERNEL = re.compile(r"LUNG|BONE|EDGE|SHARP|^[BIH][A-Z]?[5-9]\d|^FC[358]\d|^Y[A-D]$")
_ARTERIAL = re.compile(r"\b(art|art[eé]ri\w*|hap)\b|动脉|動脈|동맥")
_OTHER_PHASES = {
    Phase.UNENHANCED: re.compile(r"\b(pre|pre ?con\w*|non ?con\w*|native?|unenhanced|plain)\b|平扫"),
    Phase.PORTAL: re.compile(r"\b(portal\w*|pvp?|ven|ven[oöe]\w+)\b|门脉|静脉|門脈"),
    Phase.HEPATOBILIARY: re.compile(r"\b(hbp|hepatobiliary|(1[5-9]|2\d|30) ?min)\b|肝胆"),
    Phase.DELAYED: re.compile(r"\b(delay\w*|equilibrium|transitional|min)\b|延迟|平衡"),
}
_WHOLE_DYNAMIC = re.compile(r"\bpre\b.*\b(post|dyn\w*)\b|\b(post|dyn\w*)\b.*\bpre\b")


def words_of(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.lower()))


def described_phase(stack: Stack) -> Phase | None:
    """The phase that the description names, unless that is in doubt or it describes several stacks."""
    words = words_of(stack.description)
    arterial = bool(_ARTERIAL.search(words))
    other = next((phase for phase, pattern in _OTHER_PHASES.items() if pattern.search(words)), None)
    if stack.phase_number or arterial == bool(other) or _WHOLE_DYNAMIC.search(words):
        return None
    return other or Phase.ARTERIAL


def exclusion(stack: Stack) -> str | None:
    """Why this stack cannot be the arterial volume, as a sentence, whatever its pixels show."""
    return f"It is {kind}." if (kind := other_kind(stack)) else _too_short(stack)


def other_kind(stack: Stack) -> str | None:
    """What kind of image it is, such as "a localizer", unless it is of a kind that could be arterial."""
    frame = stack.middle
    types = (*frame.image_type[2:], *frame.private("SIEMENS MR SDI 02", 0x0021, 0x75, "CS")[2:])
    words = words_of(stack.description)
    may_be_dixon = stack.modality == "MR" and not {"WATER", "W"} & set(types)
    particular = _SPECTRAL_KINDS if stack.modality == "CT" else _DIXON_KINDS if may_be_dixon else ()
    for kind, type_pattern, word_pattern in _OTHER_KINDS + particular:
        if any(re.fullmatch(type_pattern, value) for value in types) or re.search(word_pattern, words):
            return kind
    # Some scanners send their axial CT only as a reformat of thinner slices.
    is_thin = (frame.number("SliceThickness") or 0) <= _THICKEST_REFORMAT_MM
    may_stand_in = stack.modality == "CT" and is_thin and not missing_geometry(frame) and is_axial(stack)
    if _is_reformat(stack) and not may_stand_in:
        return "a reformat or projection"
    return _other_mr_kind(frame, stack.description, words) if stack.modality == "MR" else other_ct_kind(stack)


def other_ct_kind(stack: Stack) -> str | None:
    """What it is, if its values are not those of a conventional CT."""
    if _NOT_HOUNSFIELD.fullmatch(stack.middle.string("RescaleType").upper()):
        return "a map, not a magnitude image"
    if (kev := _energy(stack)) and not _USUAL_KEV[0] <= kev <= _USUAL_KEV[1]:
        return f"a {kev:g} keV reconstruction, whose contrast is far from a conventional scan's"
    return None


def _is_reformat(stack: Stack) -> bool:
    return (
        any(map(_REFORMAT.fullmatch, stack.middle.image_type[2:])) or "reformat" in stack.description.lower()
    )


def _energy(stack: Stack) -> float | None:
    """In keV, of a CT's virtual monoenergetic image."""
    frame = stack.middle
    stated = items(frame.instance.header, "MultienergyCTCharacteristicsSequence")
    frame = replace(frame, datasets=(*frame.datasets, *stated))
    texts = (stack.description, frame.header_text("ImageComments"), *frame.image_type[2:])
    named = next(filter(None, (_KEV.search(words_of(text)) for text in texts)), None)
    return frame.number("MonoenergeticEnergyEquivalent") or (float(named[1] or named[2]) if named else None)


def remoteness(stack: Stack) -> tuple[float, float]:
    """How far it is from a conventional image as the scanner reconstructed it, which gives (0, 0)."""
    is_monoenergetic = {"VMI", "MONOENERGETIC"} & set(stack.middle.image_type)
    kev = _energy(stack) or (_USUAL_KEV[0] if is_monoenergetic else None)
    return 1 + abs(kev - _KEV_LIKE_120_KV) if kev else 0, _is_reformat(stack)


def _other_mr_kind(frame: Frame, description: str, words: str) -> str | None:
    maker = frame.string("Manufacturer").upper()
    # Philips puts an "s" before the source's name; GE writes the two sources with a minus between them.
    # In its own sequences' names, as in sT1W_3D_TFE, the "s" stands for SENSE.
    is_acquired = frame.image_type[:1] == ("ORIGINAL",) or {"WATER", "W"} & set(frame.image_type)
    is_sense = is_acquired and re.match("s(T[12]|PD)", description)
    prefixed = (
        re.match("ss?[A-Z]", description) and not is_sense
    ) or description == f"s{frame.header_text('ProtocolName')}"
    if ("PHILIPS" in maker and prefixed) or re.search(r"\([\d/.]+\) ?- ?\([\d/.]+\)", description):
        return "a subtraction"
    if frame.component in ("PHASE", "REAL", "IMAGINARY", "1", "2", "3"):
        return "a map, not a magnitude image"
    sequence = set(frame.strings("ScanningSequence"))
    if (
        frame.number("DiffusionBValue")
        or "EP" in sequence
        or frame.string("EchoPlanarPulseSequence") == "YES"
    ):
        return "diffusion-weighted or echo-planar"
    echo, repetition = frame.number("EffectiveEchoTime", "EchoTime"), frame.number("RepetitionTime") or 0
    if echo > _LONGEST_T1_ECHO_MS if echo else re.search(r"\b(t 2|haste|ssfse|mrcp|stir)\b", words):
        return T2_WEIGHTED
    if ("SE" in sequence and "GR" not in sequence) or frame.string("EchoPulseSequence") == "SPIN":
        return "a spin echo, which is too slow for an arterial phase"
    if repetition > _LONGEST_T1_REPETITION_MS and frame.string("MRAcquisitionType") != "3D":
        return "not a fast T1-weighted sequence"
    steep = 0 < repetition < 8 and (frame.number("FlipAngle") or 0) >= 45
    if steep or _BALANCED.search(f"{words} {words_of(frame.string('SequenceName', 'PulseSequenceName'))}"):
        return "a balanced sequence, in which blood is bright without contrast"
    return None


def _too_short(stack: Stack) -> str | None:
    if any(map(missing_geometry, stack.frames)):
        return None
    extent = float(np.ptp(heights(stack.frames)))
    if extent <= SAME_POSITION_MM:
        return (
            "It is a single image."
            if len(stack.frames) == 1
            else "It repeats one position, as a bolus tracker does."
        )
    return f"It covers only {extent:.0f} mm." if extent < _MIN_EXTENT_MM else None


def is_fragment(stack: Stack) -> bool:
    """Whether it is too short only because most of its images are missing or unreadable."""
    is_tracker = len(stack.frames) > 1 and stack.defect and not stack.damage
    if is_tracker or not _too_short(stack) or other_kind(stack):
        return False
    return stack.count_is_met is False or bool(stack.damage and len(stack.frames) == 1)


def has_sharp_kernel(stack: Stack) -> bool:
    """A CT reconstruction for lung or bone, whose noise spoils the liver's texture."""
    return bool(_SHARP_KERNEL.search(stack.middle.string("ConvolutionKernel").upper()))
