"""Finding the liver and its tumours in a volume, and knowing when the result cannot be trusted."""

from hepacs_workers.stages.segment.checks import Concern, check
from hepacs_workers.stages.segment.lesions import from_person
from hepacs_workers.stages.segment.segmenter import Segmenter

__all__ = ["Concern", "Segmenter", "check", "from_person"]
