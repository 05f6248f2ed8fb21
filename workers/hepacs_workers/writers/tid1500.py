"""The frame of both structured reports: TID 1500, the one template that common viewers open."""

from collections.abc import Iterable, Sequence

from hepacs.domain import codes, identity
from hepacs.domain.result import DISCLAIMER, Result
from hepacs.imaging.dicom.encoding import Elements, Item, item
from hepacs.imaging.dicom.stacks import Stack
from hepacs_workers.writers import concepts, content
from hepacs_workers.writers.content import CONTEXT, MODIFIER
from hepacs_workers.writers.header import new_output
from hepacs_workers.writers.kinds import Kind
from hepacs_workers.writers.segments import Segment


def measurement_report(
    kind: Kind,
    result: Result,
    stack: Stack,
    evidence: Item,
    marked: Sequence[Segment],
    groups: Iterable[Item],
    evaluations: Iterable[Item],
) -> Elements:
    """`marked` are the segments on whose slices the groups draw."""
    frames = [stack.frames[index] for index in sorted({segment.mark.slice_index for segment in marked})]
    images = [content.instance(frame.instance.header, frame.frame_number) for frame in frames]
    library = content.container(concepts.IMAGE_LIBRARY_GROUP, images)
    children = [
        content.code(concepts.LANGUAGE, concepts.ENGLISH, MODIFIER),
        *device_observer(),
        content.code(concepts.PROCEDURE, concepts.PROCEDURES[stack.modality], MODIFIER),
        content.container(concepts.IMAGE_LIBRARY, [library]),
        content.container(concepts.IMAGING_MEASUREMENTS, [*_algorithm(), *groups]),
        content.container(
            concepts.QUALITATIVE_EVALUATIONS,
            [
                *evaluations,
                content.text(codes.VERSION, str(result.version)),
                content.text(codes.DISCLAIMER, DISCLAIMER),
            ],
        ),
    ]
    scheme = item(
        CodingSchemeDesignator=codes.SCHEME,
        CodingSchemeUID=codes.SCHEME_UID,
        CodingSchemeName=codes.SCHEME_NAME,
    )
    return {
        **new_output(kind, stack.middle.instance.header, result),
        **content.root(concepts.MEASUREMENT_REPORT, children, "1500"),
        "CompletionFlag": "COMPLETE",
        "VerificationFlag": "UNVERIFIED",
        "PreliminaryFlag": "PRELIMINARY",
        "ReferencedPerformedProcedureStepSequence": [],
        "PerformedProcedureCodeSequence": [],
        "CurrentRequestedProcedureEvidenceSequence": [evidence],
        "CodingSchemeIdentificationSequence": [scheme],
    }


def device_observer() -> list[Item]:
    return [
        content.code(concepts.OBSERVER_TYPE, concepts.DEVICE, CONTEXT),
        content.uid(concepts.DEVICE_UID, identity.DEVICE_UID, CONTEXT),
        content.text(concepts.DEVICE_NAME, identity.MODEL_NAME, CONTEXT),
    ]


def group(segment: Segment, children: Iterable[Item], template: str) -> Item:
    """A measurement group about a segment. OHIF fails on one in which nothing is drawn on an image."""
    opening = [
        content.text(concepts.TRACKING_ID, segment.label, CONTEXT),
        content.uid(concepts.TRACKING_UID, segment.tracking_uid, CONTEXT),
        content.code(concepts.FINDING, segment.finding),
    ]
    return content.container(concepts.MEASUREMENT_GROUP, [*opening, *children], template)


def _algorithm() -> list[Item]:
    return [
        content.text(concepts.ALGORITHM_NAME, identity.MODEL_NAME, MODIFIER),
        content.text(concepts.ALGORITHM_VERSION, identity.software_version(), MODIFIER),
    ]
