"""What to extract and how, in the form of a PyRadiomics parameter file."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator

from hepacs.domain.errors import InputError
from hepacs.domain.result import Modality

MAX_FILE_BYTES = 100_000

_Positive = Annotated[float, Field(gt=0)]
_Scalar = bool | int | float | str | None
_Section = dict[str, _Scalar | list[_Scalar]]


class RadiomicsSettings(BaseModel):
    """The three sections of a parameter file. `model_dump()` is such a file, and what a result records."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    setting: _Section = {}
    imageType: dict[str, _Section] = {}
    featureClass: dict[str, list[str]] = {}

    @field_validator("setting", "imageType", "featureClass", mode="before")
    @classmethod
    def _blank_is_empty(cls, section: Any, info: Any) -> Any:
        if not isinstance(section, dict) or info.field_name == "setting":
            return section or {}
        blank: JsonValue = [] if info.field_name == "featureClass" else {}
        return {name: value or blank for name, value in section.items()}

    @property
    def image_types(self) -> dict[str, _Section]:
        return self.imageType or {"Original": {}}

    def options(self, image_type: str | None = None) -> "Options":
        """The settings in force, overall or for one image type."""
        try:
            return Options.model_validate(self.setting | self.image_types.get(image_type or "", {}))
        except ValidationError as error:
            raise _invalid(error) from None


class Options(BaseModel):
    """The settings that hepacs's kernels know, with PyRadiomics's defaults. Others land in `model_extra`."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    label: int | None = Field(default=None, gt=0)
    minimumROIDimensions: int = Field(default=2, ge=1, le=3)
    minimumROISize: int | None = Field(default=None, gt=0)
    normalize: bool = False
    normalizeScale: _Positive = 1
    removeOutliers: _Positive | None = None
    resampledPixelSpacing: list[Annotated[float, Field(ge=0)]] | None = Field(
        None, min_length=3, max_length=3
    )
    interpolator: str | int | None = "sitkBSpline"
    padDistance: int = Field(default=5, ge=0)
    preCrop: bool = False
    resegmentRange: list[float] | None = Field(default=None, min_length=1, max_length=2)
    resegmentMode: Literal["absolute", "relative", "sigma"] = "absolute"
    resegmentShape: bool = False
    force2D: bool = False
    force2Ddimension: int = Field(default=0, ge=0, le=2)
    binWidth: _Positive = 25
    binCount: int | None = Field(default=None, gt=0)
    voxelArrayShift: int = 0
    sigma: list[Annotated[int, Field(gt=0)] | _Positive] = []
    wavelet: str = "coif1"
    gradientUseSpacing: bool = True


def default_settings(modality: Modality) -> RadiomicsSettings:
    """The 980 features: shape, and five classes on 14 image types, in voxels of 1 mm."""
    # One bin width cannot suit images whose ranges differ a thousandfold; one count does.
    setting: _Section = {
        "resampledPixelSpacing": [1.0, 1.0, 1.0],
        "interpolator": "sitkBSpline",
        "padDistance": 5,
        "binCount": 64,
    }
    if modality == "MR":
        setting |= {"normalize": True, "normalizeScale": 100.0, "voxelArrayShift": 300}
    else:
        setting |= {"normalize": False, "voxelArrayShift": 1000}
    image_types = ("Original", "Wavelet", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")
    return RadiomicsSettings(
        setting=setting,
        imageType={name: {} for name in image_types},
        featureClass={name: [] for name in ("shape", "firstorder", "glrlm", "glszm", "gldm", "ngtdm")},
    )


def read_parameters(path: Path) -> RadiomicsSettings:
    """A PyRadiomics parameter file, in YAML or JSON."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is over {MAX_FILE_BYTES // 1000} kB, so it is no parameter file.")
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path.name} has none of the sections setting, imageType and featureClass.")
    # That section only bears on feature maps.
    content.pop("voxelSetting", None)
    try:
        return RadiomicsSettings.model_validate(content)
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> InputError:
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"][:2]))
    return InputError(f"The radiomics parameter {where} is not valid: {problem['msg']}.")
