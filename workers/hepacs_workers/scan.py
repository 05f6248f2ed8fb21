"""A chosen series with its pixels and its mask."""

from dataclasses import dataclass

from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Segmentation, Volume


@dataclass(frozen=True, eq=False)
class Scan:
    stack: Stack
    volume: Volume
    segmentation: Segmentation
