"""seg.dcm: a BINARY Segmentation on the source grid."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from highdicom import AlgorithmIdentificationSequence
from highdicom.color import CIELabColor
from highdicom.seg import SegmentDescription
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import generate_uid

from hepacs import identity
from hepacs.result import DISCLAIMER, Result
from hepacs_workers.dicom.stacks import Stack
from hepacs_workers.reports import concepts, kinds, seg_frames
from hepacs_workers.reports.content import coded
from hepacs_workers.reports.header import item, new_output, reference, save
from hepacs_workers.reports.segments import Segment
from hepacs_workers.volume import Segmentation


def source_headers(stack: Stack) -> list[Dataset]:
    """One for each instance, however many frames it has."""
    return [instance.header for instance in dict.fromkeys(frame.instance for frame in stack.frames)]


def write_seg(
    result: Result, stack: Stack, segmentation: Segmentation, segments: Sequence[Segment], path: Path
) -> Dataset:
    """Gives the header of the file, for the reports to refer to."""
    _, rows, columns = stack.geometry.shape
    frames = seg_frames.frames_to_write(segments, stack.geometry.shape)
    pixels = seg_frames.packed_pixels(frames, segmentation)
    sources = [reference(header) for header in source_headers(stack)]
    # Some exports name no frame of reference, and readers need one to place the frames.
    frame_of_reference = stack.middle.string("FrameOfReferenceUID") or generate_uid(
        entropy_srcs=[stack.series_uid]
    )
    lossy = any(frame.string("LossyImageCompression") == "01" for frame in stack.frames)
    dataset = new_output(kinds.SEG, stack.middle.instance.header, result)
    dataset.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ImageComments=DISCLAIMER,
            DerivationDescription=identity.mask_stamp(pixels),
            ContentLabel="HEPACS",
            ContentDescription="Liver and lesions, unverified, for research use",
            ContentCreatorName="",
            FrameOfReferenceUID=frame_of_reference,
            PositionReferenceIndicator="",
            ReferencedSeriesSequence=[
                item(SeriesInstanceUID=stack.series_uid, ReferencedInstanceSequence=sources)
            ],
            SegmentationType="BINARY",
            SegmentsOverlap="YES" if len(segments) > 1 else "NO",
            SegmentSequence=[_describe(segment, segmentation) for segment in segments],
            SharedFunctionalGroupsSequence=[_shared_groups(stack)],
            NumberOfFrames=len(frames),
            Rows=rows,
            Columns=columns,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            PixelRepresentation=0,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            LossyImageCompression="01" if lossy else "00",
            **_dimensions(),
        )
    )
    save(dataset, path, seg_frames.encoded_tail(frames, stack, pixels))
    return dataset


def _describe(segment: Segment, segmentation: Segmentation) -> Dataset:
    model = segmentation.model
    family = coded(concepts.ARTIFICIAL_INTELLIGENCE)
    description = SegmentDescription(
        segment_number=segment.number,
        segment_label=segment.label,
        segmented_property_category=coded(
            concepts.ABNORMAL_STRUCTURE if segment.lesion else concepts.ANATOMICAL_STRUCTURE
        ),
        segmented_property_type=coded(segment.finding),
        algorithm_type="AUTOMATIC" if model else "MANUAL",
        algorithm_identification=(
            AlgorithmIdentificationSequence(f"hepacs {model.name}"[:64], family, model.version[:64])
            if model
            else None
        ),
        tracking_id=segment.label,
        tracking_uid=segment.tracking_uid,
        anatomic_regions=[coded(concepts.LIVER)] if segment.lesion else None,
        display_color=CIELabColor.from_rgb(*segment.colour),
    )
    description.SegmentDescription = _in_words(segment)
    return description


def _in_words(segment: Segment) -> str:
    if segment.lesion is None:
        return "Liver, lesions included"
    return f"{segment.label}, not counted" if segment.lesion.doubtful else segment.label


def _shared_groups(stack: Stack) -> Dataset:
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


def _dimensions() -> dict[str, list[Dataset]]:
    organization = generate_uid(None)
    indices = [
        item(
            DimensionOrganizationUID=organization,
            DimensionIndexPointer=Tag(keyword),
            FunctionalGroupPointer=Tag(group),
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
