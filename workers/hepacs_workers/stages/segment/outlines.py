"""From the outlines of each segmenter, and a reader's, to the one segmentation that is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Phase
from hepacs.imaging.volume import TUMOUR, Mask, Segmentation
from hepacs.models.bundle import SegmenterRole
from hepacs_workers.stages.phases import MultiphaseStudy, volume_of
from hepacs_workers.stages.phases.headers import other_ct_kind
from hepacs_workers.stages.register import REGISTERED_PHASES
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
    outlines = []
    for phase in (each for each in (Phase.ARTERIAL, *REGISTERED_PHASES) if each in study.stacks):
        try:
            volume = volume_of(study.stacks[phase])
        except InputError:
            if phase is Phase.ARTERIAL:
                raise
            continue  # Its registration fails, and gives this cause.
        liver = segmenters(volume) if phase is Phase.ARTERIAL else segmenters.for_phase(volume, phase)
        if liver is None:
            continue
        outlines.append(Outline(phase, SegmenterRole.LIVER, liver))
        # An imported model takes minutes for each phase, so it gets the two that show most.
        is_main = phase in (Phase.ARTERIAL, Phase.PORTAL)
        if is_main and (found := segmenters.in_role(SegmenterRole.LESIONS, volume, phase, liver.mask)):
            outlines.append(Outline(phase, SegmenterRole.LESIONS, found))
    return outlines


def final_outline(fused: Segmentation | None, mask: Mask | None, seen: Segmentation | None) -> Segmentation:
    """A reader's `mask` wins. `seen` is the last version's, and stands in where no segmenter has run."""
    automatic = fused or seen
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


def concerns_about(
    study: MultiphaseStudy, segmentation: Segmentation, disagreements: Sequence[Concern]
) -> list[Concern]:
    """Everything that keeps advice from resting on these outlines."""
    if segmentation.evidence is Evidence.SIMULATED and not study.source.generated:
        reason = "The active segmenter was trained on generated scans, and is not for patients."
        return [Concern("unfit_model", reason)]
    stack = study.arterial
    concerns = check(volume_of(stack), segmentation)
    if segmentation.confidence is None or any(each.leaves_no_draft for each in concerns):
        return concerns
    if segmentation.mask.labels[list(stack.continues_at)].any():
        reason = "The slice spacing changes within the liver, and the slices beyond were not analysed."
        concerns.append(Concern("implausible", reason))
    if stack.modality == "CT" and (kind := other_ct_kind(stack)):
        concerns.append(Concern("implausible", f"The series is {kind}. Check the outlines."))
    return [*disagreements, *concerns]
