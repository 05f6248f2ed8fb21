"""Whether as many images have come as the headers announce."""

from collections.abc import Sequence

from hepacs.imaging.dicom.elements import as_number
from hepacs.imaging.dicom.frames import Frame


def count_is_met(stack: Sequence[Frame], series: Sequence[Frame]) -> bool | None:
    """True only if the stack's whole series is here, False if images are known to be lacking, else None."""
    first = stack[0]
    files = len({frame.instance for frame in series})
    # A PACS counts only what it holds so far, so its figure can disprove but never prove.
    if files < (first.number("NumberOfSeriesRelatedInstances") or 0):
        return False
    if in_series := as_number(first.private("GEMS_SERS_01", 0x0025, 0x07, "SL")):
        return _compare(len(series), in_series)
    slices_met = _multi_frame_is_whole(first, series) if first.frame_number else _slices_met(stack, series)
    phases = first.number("NumberOfTemporalPositions") or as_number(_philips(first, 0x81, "IS")) or 1
    here = {frame.string("TemporalPositionIndex", "TemporalPositionIdentifier") for frame in series}
    # The other phases may be still to come, or be series of their own.
    return None if slices_met and len(here) < phases else slices_met


def _slices_met(stack: Sequence[Frame], series: Sequence[Frame]) -> bool | None:
    if slices := as_number(_philips(stack[0], 0x18, "SL")):
        return _compare(len(stack), slices)
    if images := stack[0].number("ImagesInAcquisition"):
        # Some scanners count one phase here, and others all of them.
        return len(stack) == images or _compare(len(series), images)
    return None


def _multi_frame_is_whole(first: Frame, series: Sequence[Frame]) -> bool | None:
    if not (concatenation := first.string("ConcatenationUID")):
        return True
    pieces = {frame.instance for frame in series if frame.string("ConcatenationUID") == concatenation}
    total = first.number("InConcatenationTotalNumber")
    return _compare(len(pieces), total) if total else None


def _compare(present: int, announced: float) -> bool | None:
    """A count that is exceeded counted something else, such as the slices before interpolation."""
    return None if present > announced else present == announced


def _philips(frame: Frame, offset: int, vr: str) -> tuple[str, ...]:
    return frame.private("Philips Imaging DD 001", 0x2001, offset, vr)
