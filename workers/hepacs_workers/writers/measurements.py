"""measurements.dcm: volumes, diameters and key radiomics, tied to the segments."""

from collections.abc import Sequence

from pydicom.dataset import Dataset

from hepacs.domain import codes
from hepacs.domain.result import Lesion, Result
from hepacs.imaging.dicom.encoding import Elements, Item
from hepacs.imaging.dicom.stacks import Stack
from hepacs.report import wording
from hepacs_workers.writers import concepts, content, kinds, tid1500
from hepacs_workers.writers.content import MODIFIER
from hepacs_workers.writers.segments import Segment


def measurements_report(
    result: Result, stack: Stack, segments: Sequence[Segment], seg: Dataset, evidence: Item
) -> Elements:
    # A viewer opens a report on its first group.
    index_first = sorted(segments, key=lambda segment: not (segment.lesion and segment.lesion.is_index))
    groups = [_group(segment, result, stack, seg) for segment in index_first]
    levels = [result.mask_evidence] if result.mask_evidence else []
    evaluations = [
        *(content.code(codes.EVIDENCE, codes.EVIDENCE_LEVELS[level]) for level in levels),
        content.text(codes.SUMMARY, wording.lesion_summary(result)),
        content.text(codes.MASK, wording.mask(result)),
    ]
    return tid1500.measurement_report(
        kinds.MEASUREMENTS, result, stack, evidence, segments, groups, evaluations
    )


def marked_size(segment: Segment, result: Result, stack: Stack) -> Item:
    """The one figure that a viewer draws for a segment: a lesion's long axis, or the liver's volume."""
    mark = content.drawn_on(stack.frames[segment.mark.slice_index], segment.mark)
    if segment.lesion:
        return content.number(concepts.LONG_AXIS, segment.lesion.long_axis_mm, concepts.MILLIMETRE, [mark])
    return content.number(concepts.VOLUME, result.liver_volume_ml or 0, concepts.CUBIC_CENTIMETRE, [mark])


def _group(segment: Segment, result: Result, stack: Stack, seg: Dataset) -> Item:
    children = [
        content.segment(seg, segment.number),
        content.uid(concepts.SOURCE_SERIES, stack.series_uid),
        content.code(concepts.FINDING_SITE, concepts.LIVER, MODIFIER),
    ]
    if lesion := segment.lesion:
        children += [
            content.number(concepts.VOLUME, lesion.volume_ml, concepts.CUBIC_CENTIMETRE),
            marked_size(segment, result, stack),
            *_radiomics(lesion, result),
            content.code(codes.LESION_ROLE, _role(lesion)),
        ]
    else:
        children.append(marked_size(segment, result, stack))
        if (tumour_free := result.tumour_free_volume_ml) is not None:
            children.append(content.number(codes.TUMOUR_FREE_VOLUME, tumour_free, concepts.CUBIC_CENTIMETRE))
    # OHIF labels a mark with the group's comments, and shows neither its tracking identifier nor its codes.
    children.append(content.text(concepts.COMMENT, segment.label))
    return tid1500.group(segment, children, "1411")


def _role(lesion: Lesion) -> codes.Code:
    if lesion.doubtful:
        return codes.DOUBTFUL_LESION
    return codes.INDEX_LESION if lesion.is_index else codes.FURTHER_LESION


def _radiomics(lesion: Lesion, result: Result) -> list[Item]:
    values = result.radiomics.values if result.radiomics and lesion.is_index else {}
    return [
        content.number(name, value, unit)
        for feature, (name, unit) in concepts.KEY_RADIOMICS.items()
        if (value := values.get(feature)) is not None
    ]
