"""A generated patient, for the demo and for tests. No figure from it says anything about accuracy."""

from hepacs_workers.phantom.scan import liver_phantom
from hepacs_workers.phantom.study import write_study
from hepacs_workers.phantom.tissues import PHASES, Phase
from hepacs_workers.phantom.tumours import Look

__all__ = ["PHASES", "Look", "Phase", "liver_phantom", "write_study"]
