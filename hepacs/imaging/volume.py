"""Images and masks in patient space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepacs.domain.evidence import Evidence
from hepacs.domain.prompt import Prompt
from hepacs.domain.result import Modality, ModelUse, Provenance
from hepacs.imaging.boxes import Box, corner

if TYPE_CHECKING:
    import SimpleITK as sitk

LIVER = 1
TUMOUR = 2


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the voxels of an array indexed [slice, row, column] lie.

    `affine` takes (column, row, slice, 1) to DICOM's patient coordinates (LPS, mm). Its axes need not be
    at right angles: a tilted gantry shears them.
    """

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]

    @classmethod
    def of(cls, image: "sitk.Image") -> "Geometry":
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        affine[:3, 3] = image.GetOrigin()
        columns, rows, slices = image.GetSize()
        return cls((slices, rows, columns), affine)

    @property
    def spacing(self) -> NDArray[np.float64]:
        """The step in mm from column to column, row to row and slice to slice."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def cut(self, box: Box) -> "Geometry":
        """The grid of `array[box]`."""
        affine = self.affine.copy()
        affine[:3, 3] += affine[:3, :3] @ corner(box)[::-1]
        slices, rows, columns = (side.stop - side.start for side in box)
        return Geometry((slices, rows, columns), affine)

    def voxel_at(self, point: ArrayLike) -> tuple[int, ...] | None:
        """The slice, row and column that hold a point in patient coordinates, if any do."""
        voxel = np.rint(np.linalg.solve(self.affine, np.append(point, 1))[2::-1])
        return tuple(map(int, voxel)) if ((voxel >= 0) & (voxel < self.shape)).all() else None

    def image(self, array: NDArray[np.generic]) -> "sitk.Image":
        """`array` as a SimpleITK image on this grid."""
        import SimpleITK as sitk  # the listener uses these types, and should not carry ITK

        image = sitk.GetImageFromArray(array)
        image.SetSpacing(self.spacing.tolist())
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetDirection((self.affine[:3, :3] / self.spacing).ravel().tolist())
        return image


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan's rescaled values: Hounsfield units for CT, the scanner's own for MR."""

    voxels: NDArray[np.float32]
    geometry: Geometry
    modality: Modality


@dataclass(frozen=True, eq=False)
class Mask:
    """0 outside, LIVER, or TUMOUR. The whole liver is both labels."""

    labels: NDArray[np.uint8]
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A mask on its volume's grid, with its lesions told apart and what is known of its quality."""

    mask: Mask
    lesion_map: NDArray[np.uint8]
    """Each lesion's number in its voxels: 1 is the largest."""
    lesion_confidence: tuple[float | None, ...]
    """For each lesion in order. None where a person drew or confirmed it."""
    doubtful: frozenset[int]
    """Numbers of the lesions that are shown, but not counted."""
    confidence: float | None
    evidence: Evidence
    model: ModelUse | None
    """The segmenter behind the outlines. None if a person drew them all."""
    liver_provenance: Provenance = Provenance.AUTOMATIC
    lesion_provenance: tuple[Provenance, ...] = ()
    """For each lesion in order. Empty if they are all automatic."""
    diameters: Mapping[int, Prompt] = field(default_factory=dict)
    """The reader's line, by the number of the lesion that was outlined from it."""
    diameter_model: ModelUse | None = None

    def provenance_of(self, lesion: int) -> Provenance:
        return self.lesion_provenance[lesion - 1] if self.lesion_provenance else Provenance.AUTOMATIC
