"""Whether a scan is fine enough to show a lesion's border or rule out satellites."""

from hepacs.imaging.volume import Geometry

MAX_SLICE_STEP_MM = 5.0
MAX_PIXEL_MM = 2.0


def too_coarse(geometry: Geometry) -> str | None:
    """What is too coarse, if anything."""
    column, row, step = geometry.spacing.round(1).tolist()
    if step > MAX_SLICE_STEP_MM:
        return f"the slices are {step:g} mm apart, over {MAX_SLICE_STEP_MM:g} mm"
    if max(column, row) > MAX_PIXEL_MM:
        return f"the pixels are {max(column, row):g} mm wide, over {MAX_PIXEL_MM:g} mm"
    return None
