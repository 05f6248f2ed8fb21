"""Telling a mask's lesions apart, knowing who outlined each, and following them from version to version."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Lesion, Provenance, Result, Source
from hepacs.imaging import large_arrays
from hepacs.imaging.boxes import bounding_box
from hepacs.imaging.volume import LIVER, TUMOUR, Mask, Segmentation

MAX_LESIONS = 255


def number_lesions(tumour: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The connected parts numbered from the largest, and the count of voxels in each."""
    parts = large_arrays.zeros(tumour.shape, np.int32)
    count = ndimage.label(tumour, np.ones((3, 3, 3)), parts)
    found = parts[tumour] - 1
    sizes = np.bincount(found, minlength=count)
    order = np.argsort(-sizes, kind="stable")
    parts[tumour] = np.argsort(order)[found] + 1
    return parts, sizes[order]


def sphere_diameter_mm(volume_ml: NDArray[np.floating] | float) -> NDArray[np.float64]:
    """A lesion's size, as the diameter of a ball of its volume."""
    return np.cbrt(6000 / np.pi * np.asarray(volume_ml))


def from_person(mask: Mask) -> Segmentation:
    """A mask that a person drew. All its lesions count, and it weakens no figure's evidence."""
    lesion_map = np.zeros(mask.labels.shape, np.uint8)
    tumour = mask.labels == TUMOUR
    count = 0
    if box := bounding_box(tumour):
        numbers, sizes = number_lesions(tumour[box])
        if (count := len(sizes)) > MAX_LESIONS:
            raise InputError(
                f"The mask has {count:,} lesions, and the limit is {MAX_LESIONS}. Remove stray voxels."
            )
        lesion_map[box] = numbers
    drawn = Provenance.DRAWN
    return Segmentation(
        mask, lesion_map, (None,) * count, frozenset(), None, Evidence.SITE, None, drawn, (drawn,) * count
    )


def corrected(mask: Mask, automatic: Segmentation | None, seen: Segmentation | None) -> Segmentation:
    """A reader's mask, in which only what differs from the last version and from the model's is drawn."""
    has_liver = (mask.labels == LIVER).any()
    if automatic and not has_liver:  # Readers often outline the lesions alone.
        mask = Mask(np.maximum(mask.labels, np.minimum(automatic.mask.labels, LIVER)), mask.geometry)
    drawn, known = from_person(mask), [each for each in (seen, automatic) if each]
    tumour, whole = mask.labels == TUMOUR, mask.labels > 0
    same = (each for each in known if np.array_equal(whole, (each.mask.labels > 0) | tumour))
    liver = next((as_accepted(each.liver_provenance) for each in same), Provenance.DRAWN)
    lesions = [Provenance.DRAWN] * len(drawn.lesion_confidence)
    diameters, diameter_model = {}, None
    for each in reversed(known):
        shared = shared_voxels(drawn.lesion_map, each.lesion_map)
        for number in range(1, len(lesions) + 1):
            parts = np.flatnonzero(shared[number]).tolist()
            if parts[0] and not shared[0, parts].any():  # It has neither grown nor shrunk.
                found = (as_accepted(each.provenance_of(part)) for part in parts)
                lesions[number - 1] = max(found, key=list(Provenance).index)
                if len(parts) == 1 and parts[0] in each.diameters:
                    diameters[number], diameter_model = each.diameters[parts[0]], each.diameter_model
    liver = liver if has_liver else Provenance.AUTOMATIC
    model = automatic.model if automatic and {liver, *lesions} != {Provenance.DRAWN} else None
    if seen and np.array_equal(seen.mask.labels, mask.labels):
        model = seen.model
    return replace(
        drawn,
        model=model,
        liver_provenance=liver,
        lesion_provenance=tuple(lesions),
        diameters=diameters,
        diameter_model=diameter_model,
    )


def as_accepted(provenance: Provenance) -> Provenance:
    return Provenance.ACCEPTED if provenance is Provenance.AUTOMATIC else provenance


def shared_voxels(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.intp]:
    """At [i, j], how many voxels lesion i of one lesion map shares with lesion j of another. 0 is none."""
    either, side = (first | second) > 0, MAX_LESIONS + 1
    pairs = first[either].astype(np.intp) * side + second[either]
    return np.bincount(pairs, minlength=side * side).reshape(side, side)


def tracked(
    lesions: Sequence[Lesion],
    source: Source,
    segmentation: Segmentation,
    previous: tuple[Result, Segmentation] | None,
) -> list[Lesion]:
    """Each with the tracking UID of the last version's lesion that it overlaps most, or with its own."""
    uids = {lesion.number: lesion.identity_in(source) for lesion in lesions}
    if previous:
        earlier = {lesion.number: lesion.identity_in(source) for lesion in previous[0].lesions}
        shared = shared_voxels(segmentation.lesion_map, previous[1].lesion_map)[1:, 1:]
        while earlier and shared.any():
            now, then = map(int, np.unravel_index(shared.argmax(), shared.shape))
            uids[now + 1] = earlier[then + 1]
            shared[now] = shared[:, then] = 0
    return [lesion.model_copy(update={"tracking_uid": uids[lesion.number]}) for lesion in lesions]


def lesion_at(point: tuple[float, float, float] | None, segmentation: Segmentation) -> int | None:
    """The number of the lesion at a point in patient coordinates, if there is one."""
    if point is None or (voxel := segmentation.mask.geometry.voxel_at(point)) is None:
        return None
    return int(segmentation.lesion_map[voxel]) or None
