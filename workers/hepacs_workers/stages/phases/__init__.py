"""Choosing the arterial phase from a study."""

from hepacs_workers.stages.phases.choice import PhaseChoice, choose_arterial

__all__ = ["PhaseChoice", "choose_arterial"]
