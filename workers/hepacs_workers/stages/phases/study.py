"""A study's images, as they come and once their phases are named."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from pydicom import Dataset

from hepacs.domain.errors import InputError
from hepacs.domain.result import Phase, SeriesVerdict, Source
from hepacs.imaging.dicom.instances import DicomInstance, lost_images, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.volume import Volume

_volumes: WeakKeyDictionary[Stack, Volume] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Images:
    instances: Sequence[DicomInstance]
    stacks: Sequence[Stack]
    unreadable: Sequence[str]
    """What is wrong with each file that cannot be read."""
    lost: Sequence[Path]
    """The files that may be images, but are too damaged to say of which series."""


def read_images(files: Sequence[Path], corrected_header: Mapping[str, str] | None = None) -> Images:
    """Reads the headers, and sorts the images into volumes."""
    instances, unreadable = read_instances(files)
    for keyword, value in (corrected_header or {}).items():
        for instance in instances:
            setattr(instance.header, keyword, value)
    return Images(instances, find_stacks(instances), unreadable, lost_images(files, instances))


def volume_of(stack: Stack) -> Volume:
    """Decodes a stack's pixels once for all stages. Raises InputError if they are damaged."""
    if stack not in _volumes:
        _volumes[stack] = load_volume(stack)
    return _volumes[stack]


@dataclass(frozen=True, eq=False)
class MultiphaseStudy:
    source: Source
    stacks: Mapping[Phase, Stack]
    """One for each phase that there is. The analysed one is under ARTERIAL, whether early or late."""

    @classmethod
    def of(cls, images: Images, verdicts: Sequence[SeriesVerdict]) -> "MultiphaseStudy":
        """Raises InputError if the volume that the verdicts call chosen is not among the images."""
        by_name = {(stack.series_uid, stack.part): stack for stack in images.stacks}
        found = [(each, by_name.get((each.series_instance_uid, each.part))) for each in verdicts]
        others = {each.phase: stack for each, stack in found if stack and each.phase and not each.chosen}
        for verdict, stack in found:
            if stack and verdict.chosen:
                seconds = stack.middle.acquired_at
                time = (dt.datetime.min + dt.timedelta(seconds=int(seconds))).time() if seconds else None
                known = {
                    "phase": verdict.phase or Phase.ARTERIAL,
                    "phase_checked": verdict.phase_checked,
                    "acquisition": stack.label,
                    "time": time,
                }
                return cls(stack.source().model_copy(update=known), {Phase.ARTERIAL: stack} | others)
        raise InputError("The series that was chosen is no longer among the images.")

    @property
    def arterial(self) -> Stack:
        return self.stacks[Phase.ARTERIAL]

    @property
    def header(self) -> Dataset:
        """Of the image that speaks for the study."""
        return self.arterial.middle.instance.header
