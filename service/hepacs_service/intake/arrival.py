"""What a received file says of itself."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pydicom

from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import is_own_output
from hepacs.imaging.dicom.elements import integer, string
from hepacs.imaging.dicom.instances import DicomInstance, read_instances, sop_class
from hepacs.imaging.dicom.syntaxes import SEGMENTATION_CLASSES
from hepacs.store import identity
from hepacs.store.tables import Role, Series, Study
from hepacs_service.intake.pixels import inflated


class ContradictsRequest(InputError):
    """The data set is not the one that the request announced."""


@dataclass(frozen=True)
class Arrival:
    instance: DicomInstance
    size: int

    @classmethod
    def read(cls, path: Path) -> "Arrival":
        instances, problems = read_instances([path])
        if not instances:
            raise InputError(problems[0].replace(path.name, "the object"))
        arrival, header = cls(instances[0], path.stat().st_size), instances[0].header
        for keyword in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
            if not 0 < len(uid := string(header, keyword)) <= identity.LONGEST_TEXT or not uid.isprintable():
                raise InputError(f"the object is damaged: it has no valid {keyword}")
        for keyword in ("SOPClassUID", "SOPInstanceUID"):
            announced = string(header.file_meta, f"MediaStorage{keyword}")
            if announced and string(header, keyword) not in (announced, ""):
                raise ContradictsRequest(f"the object's {keyword} is not the request's")
        return arrival

    def uid(self, level: str) -> str:
        return string(self.instance.header, f"{level}InstanceUID")

    @property
    def series_key(self) -> tuple[str, ...]:
        """Equal for images of one series and one patient."""
        patient = (self.study_columns[name] for name in ("patient_id", "issuer", "birth_date", "sex"))
        return self.uid("Study"), self.uid("Series"), *patient

    @cached_property
    def study_columns(self) -> dict[str, Any]:
        return identity.study_columns(self.instance.header)

    @property
    def damage(self) -> str | None:
        defect = self.instance.defect
        return defect and defect.replace(self.instance.path.name, "the image")

    @property
    def announced_images(self) -> int:
        return integer(self.instance.header, "ImagesInAcquisition")

    def is_ours(self) -> bool:
        try:
            if sop_class(self.instance.header) in SEGMENTATION_CLASSES:
                # A person may have edited our mask under its old UID, which only the pixels show.
                with inflated(self.instance, self.instance.path.parent) as mask:
                    return is_own_output(pydicom.dcmread(mask.path, defer_size="1 MB", force=True))
            return is_own_output(self.instance.header)
        except OSError:
            raise
        except Exception as error:  # pydicom has no one class for damaged input
            raise InputError("the object is truncated or damaged") from error

    def role(self, *, trusted_for_corrections: bool) -> Role:
        role = identity.role_of(self.instance.header, trusted_for_corrections=trusted_for_corrections)
        return Role.REFUSED if self.damage else role

    def study(self, sender: str) -> Study:
        return Study(study_instance_uid=self.uid("Study"), sender=sender, **self.study_columns)

    def series(self, study: Study) -> Series:
        return Series(
            study_id=study.id,
            series_instance_uid=self.uid("Series"),
            modality=self._text("Modality"),
            description=self._text("SeriesDescription"),
        )

    def _text(self, keyword: str) -> str:
        return identity.storable(header_text(self.instance.header, keyword))
