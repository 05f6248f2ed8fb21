"""Bringing the other phases of a study onto the arterial one."""

from hepacs_workers.stages.register.alignment import REGISTERED_PHASES, register_phases
from hepacs_workers.stages.register.transforms import AlignedPhase, PhaseTransform, aligned_phases

__all__ = ["REGISTERED_PHASES", "AlignedPhase", "PhaseTransform", "aligned_phases", "register_phases"]
