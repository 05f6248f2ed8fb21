"""A model bundle: a folder of ONNX files and the manifest that describes them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import ModelUse, Value

MANIFEST = "manifest.json"
_PLAIN_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"


class TrainingData(Value):
    name: str
    citation: str
    licence: str
    patients: int | None = None


class ModelInput(Value):
    """An input in its position, with the range seen in training."""

    name: str
    unit: str = ""
    low: float | None = None
    high: float | None = None


class Manifest(Value):
    format_version: Literal[1] = 1
    family: str = Field(pattern=_PLAIN_NAME)
    name: str = Field(pattern=_PLAIN_NAME)
    version: str = Field(pattern=_PLAIN_NAME)
    description: str
    evidence: Evidence
    licence: str
    training_data: list[TrainingData]
    inputs: list[ModelInput] = Field(default=[])
    radiomics_settings: dict[str, Any] | None = Field(default=None, description="Set if it uses radiomics.")
    settings: dict[str, Any] = Field(default={}, description="The family's own: preprocessing, outputs.")
    performance: dict[str, Any] = Field(default={})
    libraries: dict[str, str] = Field(default={})
    checksums: dict[str, str] = Field(default={}, description="SHA-256 of each file, by its name.")

    @field_validator("checksums")
    @classmethod
    def _files_stay_inside(cls, checksums: dict[str, str]) -> dict[str, str]:
        if any(Path(name).name != name for name in checksums):
            raise ValueError("a bundle's files lie directly in its folder")
        return checksums


@dataclass(frozen=True, eq=False)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read the manifest. Files are checked when they are read."""
        try:
            return cls(folder, Manifest.model_validate_json((folder / MANIFEST).read_bytes()))
        except (OSError, ValidationError) as error:
            raise InputError(f"{folder} is not a model bundle: {error}") from error

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> "Bundle":
        """Make the files in `folder` a bundle by writing their checksums into its manifest."""
        files = sorted(path for path in folder.iterdir() if path.is_file() and path.name != MANIFEST)
        checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
        sealed = manifest.model_copy(update={"checksums": checksums})
        (folder / MANIFEST).write_text(sealed.model_dump_json(indent=1) + "\n", encoding="utf-8")
        return cls(folder, sealed)

    @property
    def label(self) -> str:
        return f"{self.manifest.name}@{self.manifest.version}"

    def read(self, name: str) -> bytes:
        """One of the bundle's files, provided that it is the one that was sealed."""
        try:
            content = (self.folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"Bundle {self.label}: cannot read {name}: {error.strerror}.") from error
        if hashlib.sha256(content).hexdigest() != self.manifest.checksums.get(name):
            raise InputError(f"Bundle {self.label}: {name} fails its checksum. Copy the bundle again.")
        return content

    def verify(self) -> None:
        for name in self.manifest.checksums:
            self.read(name)

    def use(self, evidence: Evidence | None = None, note: str | None = None) -> ModelUse:
        """How a result names this bundle; `evidence` where the input makes it weaker than its own."""
        manifest = self.manifest
        return ModelUse(
            family=manifest.family,
            name=manifest.name,
            version=manifest.version,
            evidence=evidence or manifest.evidence,
            note=note,
        )
