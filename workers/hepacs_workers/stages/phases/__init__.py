"""Sorting a study's images into its phases, and choosing the arterial one."""

from hepacs_workers.stages.phases.choice import PhaseChoice, choose_phases
from hepacs_workers.stages.phases.study import Images, MultiphaseStudy, read_images, volume_of

__all__ = ["Images", "MultiphaseStudy", "PhaseChoice", "choose_phases", "read_images", "volume_of"]
