"""What an imported bundle holds of nnU-Net's plans."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from hepacs.domain.result import Value
from hepacs.models.bundle import Bundle, BundleSettings


class Normalisation(Value):
    scheme: Literal["CTNormalization", "ZScoreNormalization", "RescaleTo01Normalization", "NoNormalization"]
    within_body: bool = Field(default=False, description="A z-score leaves out the zeros around the body.")
    mean: float = 0
    deviation: float = 1
    window: tuple[float, float] = Field(default=(0, 0), description="CT is clipped to this.")


class Interpolation(Value):
    order: int = Field(ge=0, le=5, description="Of the spline.")
    order_z: int = Field(default=0, ge=0, le=5, description="Across slices that are thick.")
    force_separate_z: bool | None = Field(default=False, description="None leaves it to the spacing.")
    separate_z_anisotropy_threshold: float = 3


class NnUnetSettings(BundleSettings):
    """The `settings` of the manifest. Axes are in the network's order."""

    architecture: Literal["nnunet"] = "nnunet"
    folds: tuple[str, ...] = Field(min_length=1, description="Their ONNX files.")
    orientation: str | None = Field(description="Such as RAS. None: axial, running as the image is stored.")
    transpose: tuple[int, int, int]
    spacing: tuple[PositiveFloat, ...] = Field(min_length=2, max_length=3)
    patch: tuple[PositiveInt, ...] = Field(min_length=2, max_length=3)
    normalisation: Normalisation
    image_interpolation: Interpolation
    logit_interpolation: Interpolation
    mirror_axes: tuple[int, ...] = ()
    crop_margin_mm: float | None = Field(default=None, description="If it was trained on the liver's box.")
    has_regions: bool = Field(description="Each output is a region's logit; else its lead over background.")
    labels: tuple[int, ...] = Field(description="For each output its structure's label, or 0 if unused.")

    @property
    def window(self) -> tuple[int, ...]:
        """The patch in three dimensions."""
        return (1, *self.patch)[-3:]


def is_nnunet(bundle: Bundle) -> bool:
    return bundle.manifest.settings.get("architecture") == "nnunet"
