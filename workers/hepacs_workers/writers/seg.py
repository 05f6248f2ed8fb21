"""seg.dcm: a BINARY Segmentation on the source grid."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from hepacs.domain import identity
from hepacs.domain.result import DISCLAIMER, ModelUse, Result
from hepacs.imaging.dicom.encoding import Elements, Item, coded, item, save
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.volume import Segmentation
from hepacs_workers.writers import concepts, kinds, seg_frames
from hepacs_workers.writers.header import new_output, reference
from hepacs_workers.writers.segments import DOUBTFUL_COLOUR, LESION_COLOUR, LIVER_COLOUR, Segment

# The segments' colours as DICOM holds them (PS3.3 C.10.7.1.1).
_CIELAB = {
    LIVER_COLOUR: [45761, 29808, 23959],
    LESION_COLOUR: [41360, 46713, 48762],
    DOUBTFUL_COLOUR: [58401, 29471, 52288],
}


def source_headers(stack: Stack) -> list[Dataset]:
    """One for each instance, however many frames it has."""
    return [instance.header for instance in dict.fromkeys(frame.instance for frame in stack.frames)]


def write_seg(
    result: Result, stack: Stack, segmentation: Segmentation, segments: Sequence[Segment], path: Path
) -> Dataset:
    """Gives the UIDs of the file as a header, for the reports to refer to."""
    _, rows, columns = stack.geometry.shape
    frames = seg_frames.frames_to_write(segments, stack.geometry.shape)
    pixels = seg_frames.packed_pixels(frames, segmentation)
    sources = [reference(header) for header in source_headers(stack)]
    # Some exports name no frame of reference, and readers need one to place the frames.
    frame_of_reference = stack.middle.string("FrameOfReferenceUID") or generate_uid(
        entropy_srcs=[stack.series_uid]
    )
    lossy = any(frame.string("LossyImageCompression") == "01" for frame in stack.frames)
    seg = new_output(kinds.SEG, stack.middle.instance.header, result) | {
        "ImageType": ["DERIVED", "PRIMARY"],
        "ImageComments": DISCLAIMER,
        "DerivationDescription": identity.mask_stamp(pixels),
        "ContentLabel": "HEPACS",
        "ContentDescription": "Liver and lesions, unverified, for research use",
        "ContentCreatorName": "",
        "FrameOfReferenceUID": frame_of_reference,
        "PositionReferenceIndicator": "",
        "ReferencedSeriesSequence": [
            item(SeriesInstanceUID=stack.series_uid, ReferencedInstanceSequence=sources)
        ],
        "SegmentationType": "BINARY",
        "SegmentsOverlap": "YES" if len(segments) > 1 else "NO",
        "SegmentSequence": [_describe(segment, segmentation.model) for segment in segments],
        "SharedFunctionalGroupsSequence": [_shared_groups(stack)],
        "PerFrameFunctionalGroupsSequence": seg_frames.functional_groups(frames, stack),
        "NumberOfFrames": len(frames),
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "PixelRepresentation": 0,
        "BitsAllocated": 1,
        "BitsStored": 1,
        "HighBit": 0,
        "LossyImageCompression": "01" if lossy else "00",
        **_dimensions(),
    }
    save(seg, path, pixels)
    header = Dataset()
    for keyword in ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"):
        setattr(header, keyword, seg[keyword])
    return header


def _describe(segment: Segment, model: ModelUse | None) -> Item:
    category = concepts.ABNORMAL_STRUCTURE if segment.lesion else concepts.ANATOMICAL_STRUCTURE
    return item(
        SegmentNumber=segment.number,
        SegmentLabel=segment.label,
        SegmentDescription=_in_words(segment),
        SegmentedPropertyCategoryCodeSequence=[coded(category)],
        SegmentedPropertyTypeCodeSequence=[coded(segment.finding)],
        AnatomicRegionSequence=[coded(concepts.LIVER)] if segment.lesion else None,
        TrackingID=segment.label,
        TrackingUID=segment.tracking_uid,
        RecommendedDisplayCIELabValue=_CIELAB[segment.colour],
        **_algorithm(model),
    )


def _algorithm(model: ModelUse | None) -> Elements:
    if model is None:
        return {"SegmentAlgorithmType": "MANUAL"}
    name = f"hepacs {model.name}"
    family = [coded(concepts.ARTIFICIAL_INTELLIGENCE)]
    return {
        "SegmentAlgorithmType": "AUTOMATIC",
        "SegmentAlgorithmName": name,
        "SegmentationAlgorithmIdentificationSequence": [
            item(AlgorithmFamilyCodeSequence=family, AlgorithmName=name, AlgorithmVersion=model.version)
        ],
    }


def _in_words(segment: Segment) -> str:
    if segment.lesion is None:
        return "Liver, lesions included"
    return f"{segment.label}, not counted" if segment.lesion.doubtful else segment.label


def _shared_groups(stack: Stack) -> Item:
    axes = stack.geometry.affine[:3, :3]
    column_step, row_step, _ = stack.geometry.spacing
    across, down = axes[:, 0] / column_step, axes[:, 1] / row_step
    # Along the normal, which under a tilted gantry is shorter than the step from position to position.
    (thickness,) = seg_frames.decimals([abs(float(np.cross(across, down) @ axes[:, 2]))])
    measures = item(
        PixelSpacing=seg_frames.decimals([row_step, column_step]),
        SliceThickness=thickness,
        SpacingBetweenSlices=thickness,
    )
    orientation = item(ImageOrientationPatient=seg_frames.decimals([*across, *down]))
    return item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])


def _dimensions() -> Elements:
    organization = generate_uid(None)
    indices = [
        item(
            DimensionOrganizationUID=organization,
            DimensionIndexPointer=keyword,
            FunctionalGroupPointer=group,
            DimensionDescriptionLabel=keyword,
        )
        for keyword, group in (
            ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
            ("ImagePositionPatient", "PlanePositionSequence"),
        )
    ]
    return {
        "DimensionOrganizationSequence": [item(DimensionOrganizationUID=organization)],
        "DimensionIndexSequence": indices,
    }
