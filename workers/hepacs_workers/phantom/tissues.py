"""How bright each tissue of the phantom is, in each modality and phase."""

from enum import IntEnum, auto
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.result import Modality

Phase = Literal["unenhanced", "early_arterial", "arterial", "portal", "delayed"]
PHASES: tuple[Phase, ...] = get_args(Phase)


class Tissue(IntEnum):
    AIR = 0
    LUNG = auto()
    FAT = auto()
    MUSCLE = auto()
    CORTICAL_BONE = auto()
    MARROW = auto()
    DISC = auto()
    FLUID = auto()
    GUT_WALL = auto()
    MYOCARDIUM = auto()
    PANCREAS = auto()
    SPLEEN = auto()
    RED_PULP = auto()
    RENAL_CORTEX = auto()
    RENAL_MEDULLA = auto()
    ARTERY = auto()
    VEIN = auto()
    PORTAL_VEIN = auto()
    HEPATIC_VEIN = auto()
    LIVER = auto()
    TUMOUR = auto()
    POOR_TUMOUR = auto()
    NECROSIS = auto()


# Unenhanced CT in HU; fat-suppressed T1 signal; then the HU that contrast adds in each phase after the first.
_TABLE: dict[Tissue, tuple[int, int, int, int, int, int]] = {
    Tissue.AIR: (-1000, 0, 0, 0, 0, 0),
    Tissue.LUNG: (-820, 14, 5, 5, 4, 2),
    Tissue.FAT: (-100, 48, 0, 2, 5, 5),
    Tissue.MUSCLE: (48, 135, 1, 4, 10, 12),
    Tissue.CORTICAL_BONE: (720, 22, 0, 0, 0, 0),
    Tissue.MARROW: (170, 85, 3, 10, 18, 14),
    Tissue.DISC: (90, 115, 0, 0, 1, 3),
    Tissue.FLUID: (10, 62, 0, 0, 0, 0),
    Tissue.GUT_WALL: (35, 135, 15, 45, 55, 38),
    Tissue.MYOCARDIUM: (42, 140, 35, 60, 55, 38),
    Tissue.PANCREAS: (42, 195, 30, 80, 58, 36),
    Tissue.SPLEEN: (47, 130, 25, 95, 78, 46),
    Tissue.RED_PULP: (47, 130, 10, 58, 74, 46),
    Tissue.RENAL_CORTEX: (34, 135, 70, 165, 150, 90),
    Tissue.RENAL_MEDULLA: (30, 100, 8, 35, 110, 100),
    Tissue.ARTERY: (42, 105, 300, 270, 120, 68),
    Tissue.VEIN: (42, 105, 8, 50, 100, 66),
    Tissue.PORTAL_VEIN: (42, 105, 8, 90, 135, 70),
    Tissue.HEPATIC_VEIN: (42, 105, 0, 24, 130, 70),
    Tissue.LIVER: (58, 190, 3, 20, 56, 36),
    Tissue.TUMOUR: (44, 145, 35, 95, 42, 24),
    Tissue.POOR_TUMOUR: (36, 125, 2, 6, 20, 20),
    Tissue.NECROSIS: (20, 80, 0, 0, 2, 4),
}


def brightness(modality: Modality, phase: Phase) -> NDArray[np.float32]:
    """Each tissue's value, indexed by Tissue."""
    table = np.array([_TABLE[tissue] for tissue in Tissue], np.float32)
    added = table[:, 1 + PHASES.index(phase)] * (phase != "unenhanced")
    if modality == "CT":
        return table[:, 0] + added
    # MR signal rises less and less as the agent's concentration does.
    return table[:, 1] + 1300 * added / (added + 330)
