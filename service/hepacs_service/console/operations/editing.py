"""A stored result's outlines after a reader's edits."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from hepacs.domain.edits import Edit
from hepacs.domain.errors import InputError
from hepacs.domain.prompt import Prompt
from hepacs.domain.result import Lesion, ModelUse, Phase
from hepacs.imaging.boxes import corner
from hepacs.imaging.volume import TUMOUR, Mask, Segmentation, Volume
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs_service.console.operations.volume import Outlines, StoredVolume, runs_of
from hepacs_workers.stages.measure import sized
from hepacs_workers.stages.measure.region import Region, lesion_regions
from hepacs_workers.stages.segment.diameter import SIDE, box_of, cube_grid, outline_lesion
from hepacs_workers.stages.segment.editing import edited
from hepacs_workers.stages.segment.prompted import diameter_model


def after_edits(volume: StoredVolume, edits: Sequence[Edit]) -> Segmentation:
    return edited(volume.segmentation(), edits, partial(_outlined, volume))


def changed_outlines(volume: StoredVolume, edits: Sequence[Edit]) -> Outlines:
    """With only the slices that differ from the stored ones."""
    after = after_edits(volume, edits)
    labels, stored = after.mask.labels, volume.outlines.runs
    now = (
        (index, runs_of(after, index)) for index, plane in enumerate(labels) if index in stored or plane.any()
    )
    return Outlines(
        runs={index: runs for index, runs in now if runs != stored.get(index)},
        lesions=lesions_of(after),
        doubtful=after.doubtful,
    )


def lesions_of(segmentation: Segmentation) -> list[Lesion]:
    regions = lesion_regions(segmentation.lesion_map, segmentation.mask.geometry)
    return [sized(number, region, segmentation) for number, region in regions.items()]


def _outlined(volume: StoredVolume, prompt: Prompt, phase: Phase) -> tuple[Region, ModelUse]:
    model = _bundle(volume).use()
    return _region_of(volume, prompt, phase, model), model


def _bundle(volume: StoredVolume) -> Bundle:
    return diameter_model(Registry(volume.console.settings.models_dir).active(), volume.stack.modality)


@lru_cache(maxsize=32)
def _region_of(volume: StoredVolume, prompt: Prompt, phase: Phase, model: ModelUse) -> Region:
    """Each request holds all the edits so far. Only the newest needs the network, if `model` is the same."""
    geometry = volume.stack.geometry
    if not (geometry.voxel_at(prompt.start) and geometry.voxel_at(prompt.end)):
        raise InputError("Both ends of a diameter must lie in the images.")
    box = box_of(cube_grid(prompt, SIDE), geometry)
    image, part = volume.image(phase, box), geometry.cut(box)
    if np.isnan(image[part.voxel_at(np.mean([prompt.start, prompt.end], axis=0))]):
        raise InputError(f"The {phase} phase does not cover this place.")
    codes = np.stack([volume.codes(index)[box[1:]] for index in range(box[0].start, box[0].stop)])
    seen = Volume(np.nan_to_num(image, nan=float(np.nanmin(image))), part, volume.stack.modality)
    mask = Mask(np.minimum(codes, TUMOUR).astype(np.uint8), part)
    own, inside = outline_lesion(prompt, seen, mask, _bundle(volume))
    starts = (corner(box) + corner(own)).tolist()
    placed = tuple(slice(start, start + size) for start, size in zip(starts, inside.shape, strict=True))
    return Region(inside, placed, geometry)
