"""One view of a slice, whether it is a file of its own or a frame of a multi-frame object."""

from dataclasses import dataclass, replace
from functools import cached_property

from pydicom.dataset import Dataset

from hepacs.domain.header_text import header_text
from hepacs.imaging.dicom import elements
from hepacs.imaging.dicom.instances import DicomInstance

# Only these are searched: others, Philips's private one above all, hold look-alikes of the same elements.
_MACROS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MRImageFrameTypeSequence",
    "CTImageFrameTypeSequence",
    "SegmentIdentificationSequence",
    "MREchoSequence",
    "MRTimingAndRelatedParametersSequence",
    "MRDiffusionSequence",
    "MultienergyCTCharacteristicsSequence",
    "ContrastBolusUsageSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)


@dataclass(frozen=True, eq=False)
class Frame:
    instance: DicomInstance
    frame_number: int | None
    """From 1. None for a single-frame image."""
    datasets: tuple[Dataset, ...]
    """Where its elements are looked for, the most particular first."""

    def strings(self, *keywords: str) -> tuple[str, ...]:
        """The values of the first of these elements that the frame has."""
        for keyword in keywords:
            for dataset in self.datasets:
                if values := elements.strings(dataset, keyword):
                    return values
        return ()

    def string(self, *keywords: str) -> str:
        return "\\".join(self.strings(*keywords))

    def number(self, *keywords: str) -> float | None:
        return elements.as_number(self.strings(*keywords))

    def header_text(self, keyword: str) -> str:
        return next(filter(None, (header_text(dataset, keyword) for dataset in self.datasets)), "")

    def private(self, creator: str, group: int, offset: int, vr: str) -> tuple[str, ...]:
        return elements.private(self.instance.header, creator, group, offset, vr)

    @cached_property
    def position(self) -> tuple[float, ...]:
        return elements.as_numbers(self.strings("ImagePositionPatient"))

    @cached_property
    def orientation(self) -> tuple[float, ...]:
        return elements.as_numbers(self.strings("ImageOrientationPatient"))

    @cached_property
    def pixel_spacing(self) -> tuple[float, ...]:
        """Between rows, then between columns."""
        return elements.as_numbers(self.strings("PixelSpacing"))

    @cached_property
    def shape(self) -> tuple[int, int]:
        header = self.instance.header
        return elements.integer(header, "Rows"), elements.integer(header, "Columns")

    @cached_property
    def rescale(self) -> tuple[float | None, float | None]:
        """Slope and intercept, each None if it is absent or unusable."""
        return self.number("RescaleSlope") or None, self.number("RescaleIntercept")

    @cached_property
    def image_type(self) -> tuple[str, ...]:
        return tuple(value.upper() for value in self.strings("FrameType", "ImageType"))

    @property
    def component(self) -> str:
        """Of the MR signal: its name, or GE's 0 to 3 for magnitude, phase, real and imaginary."""
        ge_number = self.private("GEMS_PARM_01", 0x0043, 0x2F, "SS")
        return self.string("ComplexImageComponent") or "".join(ge_number)

    @property
    def acquired_at(self) -> float | None:
        """In seconds of the day."""
        stamp = self.string("FrameAcquisitionDateTime")[8:] or self.string("AcquisitionTime")
        return elements.seconds_of_day(stamp or self.string("AcquisitionDateTime")[8:])

    @property
    def dynamic_offset(self) -> float | None:
        """Seconds since the start of a dynamic scan, where GE or Philips give all its phases one time."""
        if (trigger := self.number("TriggerTime")) is not None:
            return trigger / 1000
        return elements.as_number(self.private("Philips MR Imaging DD 001", 0x2005, 0xA0, "FL"))


def frames_of(instance: DicomInstance) -> list[Frame]:
    header = instance.header
    if instance.defect or "PerFrameFunctionalGroupsSequence" not in header:
        return [Frame(instance, None, (header,))]
    shared = [
        item for group in elements.items(header, "SharedFunctionalGroupsSequence") for item in _items(group)
    ]
    own = [_items(group) for group in elements.items(header, "PerFrameFunctionalGroupsSequence")]
    if len(own) != instance.frame_count:
        defect = f"{instance.name} is damaged: its functional groups do not describe its frames"
        return frames_of(replace(instance, defect=defect))
    return [Frame(instance, number, (*items, *shared, header)) for number, items in enumerate(own, 1)]


def _items(group: Dataset) -> list[Dataset]:
    return [items[0] for macro in _MACROS if (items := elements.items(group, macro))]
