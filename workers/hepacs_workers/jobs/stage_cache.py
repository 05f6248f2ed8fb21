"""Outputs of the slow stages, kept with the job under a digest of what they were made from."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Features, ModelUse, Value
from hepacs.imaging.boxes import bounding_box, corner
from hepacs.imaging.volume import Geometry, Mask, Segmentation
from hepacs.system.durable import make_folder, write_durably

RESULT_MASK = "mask"
"""The key of the segmentation that a result keeps in its own folder."""


class _Description(Value):
    lesion_confidence: tuple[float | None, ...]
    doubtful: frozenset[int]
    confidence: float | None
    evidence: Evidence
    model: ModelUse | None


def digest(*parts: str | NDArray[np.generic]) -> str:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data)
    return checksum.hexdigest()


class StageCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def segmentation(self, key: str, geometry: Geometry) -> Segmentation | None:
        path = self._folder / f"{key}.npz"
        if not path.exists():
            return None
        with np.load(path) as archive:
            description = _Description.model_validate_json(archive["description.json"])
            # Release 0.1.0 kept the whole grid, and no corner.
            start = archive.get("corner", np.zeros(3, int))
            labels = _on_grid(archive["labels"], start, geometry)
            lesion_map = _on_grid(archive["lesion_map"], start, geometry)
        return Segmentation(Mask(labels, geometry), lesion_map, **dict(description))

    def keep_segmentation(self, key: str, segmentation: Segmentation) -> None:
        """Only the box around the liver: packing the emptiness outside it would take most of the time."""
        labels = segmentation.mask.labels
        box = bounding_box(labels) or (slice(0, 0),) * 3
        arrays = {"corner": corner(box), "labels": labels[box], "lesion_map": segmentation.lesion_map[box]}
        description = _Description.model_validate(segmentation, from_attributes=True)
        content = io.BytesIO()
        # np.savez_compressed has no level, and its default takes three times as long.
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("description.json", description.model_dump_json())
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.ascontiguousarray(array))
        self._write(f"{key}.npz", content.getvalue())

    def features(self, key: str) -> Features | None:
        path = self._folder / f"{key}.json"
        return Features.model_validate_json(path.read_bytes()) if path.exists() else None

    def keep_features(self, key: str, features: Features) -> None:
        self._write(f"{key}.json", features.model_dump_json().encode())

    def _write(self, name: str, content: bytes) -> None:
        make_folder(self._folder)
        write_durably(self._folder / name, content)


def _on_grid(part: NDArray[np.uint8], start: NDArray[np.int64], geometry: Geometry) -> NDArray[np.uint8]:
    whole = np.zeros(geometry.shape, np.uint8)
    whole[tuple(map(slice, start, start + part.shape))] = part
    return whole
