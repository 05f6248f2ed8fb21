"""An analysed series with its pixels and its outlines, and the file in which a result stores those."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.prompt import Prompt
from hepacs.domain.result import ModelUse, Provenance, Value
from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import bounding_box, corner
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Geometry, Mask, Segmentation, Volume
from hepacs_workers.stages.anatomy.maps import Anatomy, AnatomyFacts
from hepacs_workers.stages.register import AlignedPhase

_MASK_FILE = "mask.npz"
_ANATOMY_FILE = "anatomy.npz"
_ANATOMY_MAPS = ("territories", "liver", "tumour", "lesion_map", "veins")


@dataclass(frozen=True, eq=False)
class Scan:
    stack: Stack
    volume: Volume
    segmentation: Segmentation
    phases: Sequence[AlignedPhase] = ()
    """This one and those that were registered to it, where they are at hand."""
    anatomy: Anatomy | None = None


class _MaskDescription(Value):
    lesion_confidence: tuple[float | None, ...]
    doubtful: frozenset[int]
    confidence: float | None
    evidence: Evidence
    model: ModelUse | None
    liver_provenance: Provenance | None = None
    lesion_provenance: tuple[Provenance, ...] = ()
    diameters: Mapping[int, Prompt] = {}
    diameter_model: ModelUse | None = None


def write_segmentation(segmentation: Segmentation, folder: Path) -> None:
    (folder / _MASK_FILE).write_bytes(_packed_segmentation(segmentation))


def write_edited(segmentation: Segmentation, path: Path) -> None:
    """A reader's outlines. They name their grid, as the job's images may yet change."""
    geometry = segmentation.mask.geometry
    path.write_bytes(
        _packed_segmentation(segmentation, affine=geometry.affine, shape=np.array(geometry.shape))
    )


def read_edited(path: Path, geometry: Geometry) -> Segmentation:
    """Raises InputError if they were drawn on another grid."""
    with np.load(path) as archive:
        if tuple(archive["shape"]) != geometry.shape or not np.allclose(archive["affine"], geometry.affine):
            raise InputError("The reader's outlines were drawn on other images than the series now has.")
    return _read_segmentation(path, geometry)


def _packed_segmentation(segmentation: Segmentation, **more: NDArray[np.generic]) -> bytes:
    """Only the box around the liver: packing the emptiness outside it would take most of the time."""
    labels = segmentation.mask.labels
    box = bounding_box(labels) or (slice(0, 0),) * 3
    arrays: dict[str, NDArray] = {"labels": labels[box], "lesion_map": segmentation.lesion_map[box]}
    description = _MaskDescription.model_validate(segmentation, from_attributes=True)
    return packed(description.model_dump_json(), arrays | more | {"corner": corner(box)})


def read_segmentation(folder: Path, geometry: Geometry) -> Segmentation | None:
    """That of the result in `folder`, if it has one."""
    return _read_segmentation(folder / _MASK_FILE, geometry) if (folder / _MASK_FILE).exists() else None


def _read_segmentation(path: Path, geometry: Geometry) -> Segmentation:
    with np.load(path) as archive:
        described = dict(_MaskDescription.model_validate_json(archive["description.json"]))
        start = archive.get("corner", np.zeros(3, int))  # Release 0.1.0 stored the whole grid.
        labels, lesion_map = (
            padded(archive[name], start, geometry.shape) for name in ("labels", "lesion_map")
        )
    if described["liver_provenance"] is None:  # Up to release 0.2.0, a mask was all the model's or all drawn.
        whole = described["liver_provenance"] = (
            Provenance.AUTOMATIC if described["model"] else Provenance.DRAWN
        )
        described["lesion_provenance"] = (whole,) * len(described["lesion_confidence"])
    return Segmentation(Mask(labels, geometry), lesion_map, **described)


def write_anatomy(anatomy: Anatomy, folder: Path) -> None:
    arrays = {name: getattr(anatomy, name) for name in _ANATOMY_MAPS} | {"affine": anatomy.grid.affine}
    (folder / _ANATOMY_FILE).write_bytes(packed(anatomy.facts.model_dump_json(), arrays))


def read_anatomy(folder: Path) -> Anatomy | None:
    """That of the result in `folder`, if it has one. It needs no images."""
    if not (folder / _ANATOMY_FILE).exists():
        return None
    with np.load(folder / _ANATOMY_FILE) as archive:
        maps = {name: archive[name] for name in _ANATOMY_MAPS}
        facts = AnatomyFacts.model_validate_json(archive["description.json"])
        return Anatomy(Geometry(maps["liver"].shape, archive["affine"]), facts=facts, **maps)


def packed(description: str | bytes, arrays: Mapping[str, NDArray[np.generic]]) -> bytes:
    """An .npz file. np.savez_compressed has no level, and its default takes three times as long."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("description.json", description)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.ascontiguousarray(array))
    return content.getvalue()


def padded(part: NDArray, start: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    """Zeros of `shape`, with `part` at `start`."""
    whole = large_arrays.zeros(shape, part.dtype)
    whole[tuple(map(slice, np.asarray(start), np.add(start, part.shape)))] = part
    large_arrays.release_pages()
    return whole
