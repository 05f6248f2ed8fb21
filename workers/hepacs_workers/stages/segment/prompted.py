"""A segmentation whose lesions are those that a reader has measured."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from scipy import ndimage

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import weakest
from hepacs.domain.prompt import PROMPTS, Prompt
from hepacs.domain.result import Modality, Provenance
from hepacs.imaging.boxes import Box, bounding_box
from hepacs.imaging.dicom.instances import read_instances
from hepacs.imaging.dicom.lengths import as_prompts, lengths_in
from hepacs.imaging.volume import LIVER, TUMOUR, Mask, Segmentation
from hepacs.models.bundle import Bundle, SegmenterRole, in_role
from hepacs_workers.stages.phases import MultiphaseStudy
from hepacs_workers.stages.register import AlignedPhase
from hepacs_workers.stages.register.transforms import labels_on
from hepacs_workers.stages.segment.diameter import outline_lesion
from hepacs_workers.stages.segment.fusion import with_room_to_bulge
from hepacs_workers.stages.segment.lesions import MAX_LESIONS
from hepacs_workers.stages.segment.outlines import Outline

_SAME_LESION_SHARE = 0.5


def read_prompts(path: Path, study: MultiphaseStudy) -> list[Prompt]:
    """From the console's JSON, a measurement SR or a presentation state. Empty for a mask."""
    if path.suffix == ".json":
        try:
            return PROMPTS.validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"The JSON is not a list of diameters: {error.errors()[0]['msg']}.") from error
    lengths = [each for instance in read_instances([path])[0] for each in lengths_in(instance.header)]
    return as_prompts(lengths, study.stacks) if lengths else []


def diameter_model(bundles: Sequence[Bundle], modality: Modality) -> Bundle:
    if (bundle := in_role(bundles, SegmenterRole.PROMPT, modality)) is None:
        raise InputError(f"No model in use outlines a lesion from its diameter on {modality}.")
    return bundle


def from_prompts(
    prompts: Sequence[Prompt],
    automatic: Segmentation,
    phases: Sequence[AlignedPhase],
    outlines: Sequence[Outline] = (),
    *,
    bundles: Sequence[Bundle],
    keeps_others: bool = True,
) -> Segmentation:
    """Only the measured lesions count. The segmenter's others stay as doubtful ones, if it `keeps_others`.

    Several lines across one lesion, such as its long and short axes, give the longest one's outline. Raises
    InputError if a line lies outside the liver, or on a phase that could not be registered.
    """
    bundle = diameter_model(bundles, phases[0].volume.modality)
    geometry = automatic.mask.geometry
    lesion_map, named = np.zeros(geometry.shape, np.uint8), []
    for prompt in sorted(prompts, key=lambda each: -each.length_mm):
        box, inside = _outlined(prompt, automatic, phases, outlines, bundle)
        free = inside & (lesion_map[box] == 0)
        if free.sum() > _SAME_LESION_SHARE * inside.sum():
            named.append(prompt)
            lesion_map[box][free] = len(named)

    labels = np.minimum(automatic.mask.labels, LIVER)
    confidences: list[float | None] = [None] * len(named)
    for number, place in enumerate(ndimage.find_objects(automatic.lesion_map), start=1):
        inside = automatic.lesion_map[place] == number
        if keeps_others and len(confidences) < MAX_LESIONS and not lesion_map[place][inside].any():
            confidences.append(automatic.lesion_confidence[number - 1])
            lesion_map[place][inside] = len(confidences)
    labels[lesion_map > 0] = TUMOUR
    others = len(confidences) - len(named)
    return replace(
        automatic,
        mask=Mask(labels, geometry),
        lesion_map=lesion_map,
        lesion_confidence=tuple(confidences),
        doubtful=frozenset(range(len(named) + 1, len(confidences) + 1)),
        confidence=None,
        evidence=weakest(automatic.evidence, bundle.manifest.evidence),
        lesion_provenance=(Provenance.PROMPTED,) * len(named) + (Provenance.AUTOMATIC,) * others,
        diameters=dict(enumerate(named, start=1)),
        diameter_model=bundle.use(),
    )


def _outlined(
    prompt: Prompt,
    automatic: Segmentation,
    phases: Sequence[AlignedPhase],
    outlines: Sequence[Outline],
    bundle: Bundle,
) -> tuple[Box, NDArray[np.bool_]]:
    """On the arterial grid, from the images on which the reader saw it."""
    seen_in = next((each for each in phases if each.phase is prompt.phase), None)
    if seen_in is None:
        raise InputError(
            f"A diameter lies on the {prompt.phase} phase, which could not be registered to the arterial one."
            " Measure the lesion on the arterial phase."
        )
    if seen_in.displacement is None:
        return outline_lesion(prompt, seen_in.volume, automatic.mask, bundle)
    own = next(each.segmentation.mask for each in outlines if each.phase is prompt.phase)
    box, inside = outline_lesion(prompt, seen_in.volume, own, bundle)
    geometry = automatic.mask.geometry
    around = with_room_to_bulge(bounding_box(automatic.mask.labels) or box, geometry)
    moved = labels_on(
        inside.view(np.uint8), own.geometry.cut(box), seen_in.displacement, geometry.cut(around)
    )
    if not moved.any():
        raise InputError(f"The lesion measured on the {prompt.phase} phase is not in the arterial images.")
    return around, moved > 0
