"""From the outlines of each segmenter, and a reader's, to the one segmentation that is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Phase
from hepacs.imaging.volume import LIVER, TUMOUR, Mask, Segmentation
from hepacs.models.bundle import SegmenterRole
from hepacs_workers.stages.phases import MultiphaseStudy, volume_of
from hepacs_workers.stages.phases.headers import other_ct_kind
from hepacs_workers.stages.segment.checks import Concern, check
from hepacs_workers.stages.segment.lesions import corrected
from hepacs_workers.stages.segment.segmenter import Segmenters

_LEAST_LIVER_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class Outline:
    """What one segmenter sees in one phase, on that phase's grid."""

    phase: Phase
    role: SegmenterRole
    segmentation: Segmentation


def segment_study(study: MultiphaseStudy, *, segmenters: Segmenters) -> list[Outline]:
    """The first is the liver segmenter's, of the arterial phase. Raises InputError if there is none."""
    volume = volume_of(study.arterial)
    outlines = [Outline(Phase.ARTERIAL, SegmenterRole.LIVER, segmenters(volume))]
    if found := segmenters.in_role(
        SegmenterRole.LESIONS, volume, Phase.ARTERIAL, outlines[0].segmentation.mask
    ):
        outlines.append(Outline(Phase.ARTERIAL, SegmenterRole.LESIONS, found))
    return outlines


def final_outline(outlines: Sequence[Outline], mask: Mask | None, seen: Segmentation | None) -> Segmentation:
    """A reader's `mask` wins. `seen` is the last version's, and stands in where there are no `outlines`."""
    automatic = _combined(outlines) if outlines else seen
    if mask:
        if automatic:
            _check_is_liver(mask, automatic)
        return corrected(mask, automatic, seen)
    assert automatic
    return automatic


def _check_is_liver(mask: Mask, automatic: Segmentation) -> None:
    """An editor gives the first thing drawn the label 1. A tumour drawn alone must not pass for the liver."""
    drawn, found = (np.count_nonzero(each.labels) * each.geometry.voxel_ml for each in (mask, automatic.mask))
    if 0 < drawn < _LEAST_LIVER_SHARE * found and not (mask.labels == TUMOUR).any():
        raise InputError(
            f"The mask has no lesion, and its liver of {drawn:,.0f} mL is only part of the {found:,.0f} mL "
            "that were found. If it outlines a tumour, give that the label 2 or name it Tumour."
        )


def _combined(outlines: Sequence[Outline]) -> Segmentation:
    liver, lesions = outlines[0].segmentation, outlines[-1].segmentation
    if liver is lesions:
        return liver
    labels = np.minimum(liver.mask.labels, LIVER)
    labels[lesions.lesion_map > 0] = TUMOUR
    return replace(lesions, mask=Mask(labels, liver.mask.geometry))


def concerns_about(study: MultiphaseStudy, segmentation: Segmentation) -> list[Concern]:
    """Everything that keeps advice from resting on these outlines."""
    if segmentation.evidence is Evidence.SIMULATED and not study.source.generated:
        reason = "The active segmenter was trained on generated scans, and is not for patients."
        return [Concern("implausible", reason)]
    stack = study.arterial
    concerns = check(volume_of(stack), segmentation)
    if segmentation.confidence is None:
        return concerns
    if segmentation.mask.labels[list(stack.continues_at)].any():
        reason = "The slice spacing changes within the liver, and the slices beyond were not analysed."
        concerns.append(Concern("implausible", reason))
    if stack.modality == "CT" and (kind := other_ct_kind(stack)):
        concerns.append(Concern("implausible", f"The series is {kind}. Check the outlines."))
    return concerns
