"""A liver of blocks, whose volumes and distances are known exactly."""

import numpy as np

from hepacs.domain.evidence import Evidence
from hepacs.imaging.volume import Geometry
from hepacs_workers.stages.anatomy.maps import FULL, Anatomy, AnatomyFacts
from hepacs_workers.stages.anatomy.settings import SegmentErrors

# It is 200 mm from right to left, 80 from front to back and 100 high, with a corner at the origin.
GRID = Geometry((58, 48, 108), np.array([[2.0, 0, 0, -7], [0, 2, 0, -7], [0, 0, 2, -7], [0, 0, 0, 1]]))
Z, Y, X = np.indices(GRID.shape) * 2.0 - 7
LIVER_ML = 1600
ERRORS = SegmentErrors(share_products=(np.eye(8) * 0.02**2).tolist(), border_mm=8)


def ball(x, y, z, radius):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 <= radius**2


def block_liver(*lesions, vein_at=None, doubtful=(), right_mm=100):
    """Sections side by side, each cut at half its height. A lesion is (x, y, z, radius).

    The right sections share `right_mm`, and the left ones the rest. Segment I is the back 20 mm of the medial
    one. `vein_at` is the (x, y) of an upright vein, 8 mm wide.
    """
    inside = (np.minimum(np.minimum(X, Y), Z) > 0) & (X < 200) & (Y < 80) & (Z < 100)
    section = np.digitize(X, [right_mm / 2, right_mm, 100 + right_mm / 2])
    territories = np.where(Z > 50, np.uint8([7, 8, 4, 2])[section], np.uint8([6, 5, 4, 3])[section])
    territories[(section == 2) & (Y > 60)] = 1
    lesion_map = np.zeros(GRID.shape, np.uint8)
    for number, lesion in enumerate(lesions, 1):
        lesion_map[ball(*lesion) & inside] = number
    counted = [number for number in range(1, len(lesions) + 1) if number not in doubtful]
    tumour, veins = np.isin(lesion_map, counted), np.zeros(GRID.shape, bool)
    if vein_at:
        veins = (np.hypot(X - vein_at[0], Y - vein_at[1]) <= 4) & inside & (lesion_map == 0)
    facts = AnatomyFacts(
        liver_ml=LIVER_ML,
        tumour_free_ml=LIVER_ML - tumour.sum() * GRID.voxel_ml,
        counted=tuple(counted),
        evidence=Evidence.PUBLIC_DATA,
        errors=ERRORS,
        vein_problem=None if vein_at else "there is no portal phase",
    )
    liver, tumour = (each * np.uint8(FULL) for each in (inside, tumour))
    return Anatomy(GRID, territories, liver, tumour, lesion_map, veins.view(np.uint8), facts)
