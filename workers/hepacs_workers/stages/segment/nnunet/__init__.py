"""Running a bundle that was imported from nnU-Net v2, as nnU-Net's own predictor would, without torch."""

from hepacs_workers.stages.segment.nnunet.model import NnUnet
from hepacs_workers.stages.segment.nnunet.settings import is_nnunet

__all__ = ["NnUnet", "is_nnunet"]
