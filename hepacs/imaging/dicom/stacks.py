"""Sorting images into stacks: the slices of one volume, at one time, of one kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
from pydicom.dataset import Dataset

from hepacs.clinical.header import scan_date_of
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.result import Modality, Source
from hepacs.imaging.dicom import counts, provenance
from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.frames import Frame, frames_of
from hepacs.imaging.dicom.geometry import geometry_of, heights, levels, missing_geometry, runs_of_even_spacing
from hepacs.imaging.dicom.instances import DicomInstance, sop_class
from hepacs.imaging.dicom.pixels import same_pixels
from hepacs.imaging.dicom.splitting import grouped, split
from hepacs.imaging.dicom.syntaxes import IMAGE_CLASSES
from hepacs.imaging.volume import Geometry

_SAME_PLANE = 2e-3
"""Direction cosines and pixel sizes that differ by less are the same, but rounded."""


@dataclass(frozen=True, eq=False)
class Stack:
    frames: tuple[Frame, ...]
    """One for each slice of the volume, in its order."""
    part: str
    """Tells apart the stacks that share a series UID. Empty if there is only one."""
    series_frames: Sequence[Frame] = field(repr=False)
    damage: str | None = None
    phase_number: int = 0
    """Its place in time among the phases of its series, from 1; 0 if there are no others."""
    continues_at: tuple[int, ...] = ()
    """Its end slices, 0 or -1, past which the scan goes on at another spacing, as another stack."""

    @cached_property
    def geometry(self) -> Geometry:
        """Raises InputError, with the cause, if the frames do not form a regular volume."""
        if self.damage:
            raise InputError(self.damage)
        return geometry_of(self.frames)

    @cached_property
    def defect(self) -> str | None:
        """Why there is no geometry."""
        try:
            _ = self.geometry
        except InputError as error:
            return str(error)
        return None

    @property
    def middle(self) -> Frame:
        """The frame whose header stands for the stack."""
        return self.frames[len(self.frames) // 2]

    @property
    def modality(self) -> Modality:
        return cast(Modality, IMAGE_CLASSES[sop_class(self.middle.instance.header)])

    @property
    def series_uid(self) -> str:
        return self.middle.string("SeriesInstanceUID")

    @cached_property
    def description(self) -> str:
        return self.middle.header_text("SeriesDescription")

    @property
    def label(self) -> str:
        """For messages. It leaves out the description, in which people type anything."""
        name = f"series {self.middle.string('SeriesNumber') or self.series_uid}"
        return f"{name} ({self.part})" if self.part else name

    @property
    def count_is_met(self) -> bool | None:
        """Whether the series has the images that its headers announce. None where they prove nothing."""
        return counts.count_is_met(self.frames, self.series_frames)

    def source(self) -> Source:
        frame = self.middle
        scanner = (frame.header_text("Manufacturer"), frame.header_text("ManufacturerModelName"))
        return Source(
            study_instance_uid=frame.string("StudyInstanceUID"),
            series_instance_uid=self.series_uid,
            sop_instance_uids=list(dict.fromkeys(each.string("SOPInstanceUID") for each in self.frames)),
            modality=self.modality,
            description=self.description,
            date=scan_date_of(frame.instance.header),
            scanner=" ".join(filter(None, scanner)),
            contrast=provenance.contrast_kind(frame, self.modality),
            generated=provenance.is_generated(frame),
        )


def find_stacks(instances: Iterable[DicomInstance]) -> list[Stack]:
    """The stacks of the CT and MR images, the broken ones too, in order of series number."""
    images = sorted((instance for instance in instances if instance.is_image), key=lambda image: image.path)
    series = grouped(images, lambda image: string(image.header, "SeriesInstanceUID"))
    stacks = [stack for members in series.values() for stack in _stacks_of(members)]
    return sorted(stacks, key=lambda stack: (stack.middle.number("SeriesNumber") or 0, stack.series_uid))


def _stacks_of(images: list[DicomInstance]) -> list[Stack]:
    intact = {string(image.header, "SOPInstanceUID") for image in images if not image.defect}
    images = [
        image for image in images if not (image.defect and string(image.header, "SOPInstanceUID") in intact)
    ]
    frames = [frame for image in images for frame in frames_of(image)]
    if owners := mixed_owners(images):
        return [Stack(tuple(frames), "", frames, f"it holds images of {owners}")]
    placed = [frame for frame in frames if not missing_geometry(frame)]
    lost = [frame for frame in frames if missing_geometry(frame)]
    if not placed:
        return [Stack(tuple(frames), "", frames, _damage(frames))]
    planes = [_without_copies(plane) for plane in _by_plane(placed)]
    series = [frame for plane in planes for frame in plane]
    # An image that cannot be placed may belong to any phase. An intact one of another size is only a stray.
    shapes = {frame.shape for frame in placed}
    lost = [frame for frame in lost if frame.instance.defect or frame.shape in shapes]
    stacks = []
    for number, plane in enumerate(planes, 1):
        for name, part, phase_number in split(plane):
            ordered = _with_rescale([part[i] for i in np.argsort(heights(part), kind="stable")])
            name = _joined_names(f"stack {number}" if number > 1 else "", name)
            damage = _damage([*ordered, *lost]) or _lacking_rescale(ordered)
            stacks += _in_runs(Stack(tuple(ordered), name, series, damage, phase_number))
    return stacks


def _joined_names(*names: str) -> str:
    return ", ".join(filter(None, names))


def _in_runs(stack: Stack) -> list[Stack]:
    """A stack whose spacing changes gives one for each spacing, so every slice stays an image of the scan."""
    if stack.damage or not stack.defect or not (runs := runs_of_even_spacing(stack.frames)):
        return [stack]
    return [
        replace(
            stack,
            frames=stack.frames[run],
            part=_joined_names(stack.part, f"slices {run.start + 1} to {run.stop}"),
            continues_at=(0,) * (run != runs[0]) + (-1,) * (run != runs[-1]),
        )
        for run in runs
    ]


def _with_rescale(frames: list[Frame]) -> list[Frame]:
    """An image that has lost its rescale takes that of the others, if they are most, and all the same."""
    stated = [frame.rescale for frame in frames if None not in frame.rescale]
    if len(set(stated)) != 1 or len(stated) == len(frames) or 2 * len(stated) <= len(frames):
        return frames
    usual, shared = stated[0], Dataset()
    shared.RescaleSlope, shared.RescaleIntercept = usual

    def has_lost_it(frame: Frame) -> bool:
        return frame.rescale in ((None, None), (usual[0], None), (None, usual[1]))

    return [
        replace(each, datasets=(shared, *each.datasets)) if has_lost_it(each) else each for each in frames
    ]


def _lacking_rescale(frames: list[Frame]) -> str | None:
    lacking = [frame for frame in frames if None in frame.rescale]
    meant = {(frame.rescale[0] or 1, frame.rescale[1] or 0) for frame in frames}
    if 0 < len(lacking) < len(frames) and len(meant) > 1:
        return f"{lacking[0].instance.name} has no valid Rescale Slope or Intercept, though other images have"
    return None


def mixed_owners(images: Sequence[DicomInstance]) -> str | None:
    """Such as "2 patients", if the images are not all of one patient and one study."""
    images = [image for image in images if not image.defect]
    spellings = {
        (string(image.header, "PatientID"), string(image.header, "PatientName")): image.header
        for image in images
    }
    names = {
        "".join(filter(str.isalnum, header_text(h, "PatientName"))).casefold() for h in spellings.values()
    }
    patients = max(len({patient_id for patient_id, _ in spellings} - {""}), len(names - {""}))
    if patients > 1:
        return f"{patients} patients"
    studies = len({string(image.header, "StudyInstanceUID") for image in images} - {""})
    return f"{studies} studies" if studies > 1 else None


def _damage(frames: list[Frame]) -> str | None:
    for frame in frames:
        instance = frame.instance
        if instance.defect:
            return instance.defect
        if missing := missing_geometry(frame):
            return f"{instance.name} has no valid {missing}"
    if len({(frame.string("SOPInstanceUID"), frame.frame_number) for frame in frames}) < len(frames):
        return "different images share one SOP Instance UID"
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        if not frames[0].string(keyword):
            return f"{frames[0].instance.name} has no {keyword}"
    is_palette = frames[0].string("PhotometricInterpretation") == "PALETTE COLOR"
    if is_palette or (frames[0].number("SamplesPerPixel") or 1) != 1:
        return "its images are in colour"
    return None


def _by_plane(frames: list[Frame]) -> list[list[Frame]]:
    """Frames with one orientation, matrix and pixel size; the largest set first."""
    planes: dict[tuple[float, ...], list[Frame]] = {}
    for key, members in grouped(frames, lambda f: (*f.shape, *f.orientation, *f.pixel_spacing)).items():
        alike = (
            known
            for known in planes
            if all(abs(a - b) < _SAME_PLANE for a, b in zip(known, key, strict=True))
        )
        planes.setdefault(next(alike, key), []).extend(members)
    return sorted(planes.values(), key=len, reverse=True)


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """Drops an image that came twice, under the same UID or a new one."""
    places = dict(zip(frames, levels(frames).tolist(), strict=True))
    if len(set(places.values())) == len(frames):
        return frames
    labels = ("InstanceNumber", "AcquisitionNumber", "TemporalPositionIdentifier", "AcquisitionTime")
    twins = grouped(frames, lambda f: (places[f], f.frame_number, f.image_type, *map(f.string, labels)))
    return [
        frame
        for first, *others in twins.values()
        for frame in (first, *(other for other in others if not same_pixels(first, other)))
    ]
