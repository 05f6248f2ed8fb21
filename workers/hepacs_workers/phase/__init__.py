"""Choosing the arterial phase from a study."""

from hepacs_workers.phase.choice import PhaseChoice, choose_arterial

__all__ = ["PhaseChoice", "choose_arterial"]
