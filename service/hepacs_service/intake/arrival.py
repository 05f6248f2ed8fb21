"""What a received file says of itself."""

from dataclasses import dataclass
from pathlib import Path

import pydicom

from hepacs.clinical.header import scan_date_of
from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import is_own_output
from hepacs.imaging.dicom.elements import integer, string
from hepacs.imaging.dicom.instances import Instance, read_instances, sop_class
from hepacs.imaging.dicom.syntaxes import SEGMENTATION_CLASSES
from hepacs.store.tables import Role, Series, Study
from hepacs_service.intake.pixels import inflated

_LONGEST_TEXT = 256
_SERIES_KEY = (
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
)


class ContradictsRequest(InputError):
    """The data set is not the one that the request announced."""


@dataclass(frozen=True)
class Arrival:
    instance: Instance
    size: int

    @classmethod
    def read(cls, path: Path) -> "Arrival":
        instances, problems = read_instances([path])
        if not instances:
            raise InputError(problems[0].replace(path.name, "the object"))
        arrival, header = cls(instances[0], path.stat().st_size), instances[0].header
        for keyword in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
            if not 0 < len(uid := string(header, keyword)) <= _LONGEST_TEXT or not uid.isprintable():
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
        return tuple(string(self.instance.header, keyword) for keyword in _SERIES_KEY)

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
        if sop_class(self.instance.header) in SEGMENTATION_CLASSES:
            return Role.MASK if trusted_for_corrections else Role.OFFERED_MASK
        if self.instance.is_image:
            return Role.REFUSED if self.damage else Role.IMAGE
        return Role.OTHER

    def study(self, sender: str) -> Study:
        return Study(
            study_instance_uid=self.uid("Study"),
            patient_id=self._text("PatientID"),
            issuer=self._text("IssuerOfPatientID"),
            patient_name=self._text("PatientName"),
            birth_date=self._text("PatientBirthDate"),
            sex=self._text("PatientSex"),
            accession_number=self._text("AccessionNumber"),
            date=scan_date_of(self.instance.header),
            sender=sender,
        )

    def series(self, study: Study) -> Series:
        return Series(
            study_id=study.id,
            series_instance_uid=self.uid("Series"),
            modality=self._text("Modality"),
            description=self._text("SeriesDescription"),
        )

    def is_of_another_patient(self, study: Study) -> bool:
        """An attribute that only one side has contradicts nothing, unless it is the patient ID."""
        known = {
            "IssuerOfPatientID": study.issuer,
            "PatientBirthDate": study.birth_date,
            "PatientSex": study.sex,
        }
        return self._text("PatientID") != study.patient_id or any(
            value and self._text(keyword) not in (value, "") for keyword, value in known.items()
        )

    def _text(self, keyword: str) -> str:
        # PostgreSQL stores no NUL, and indexes no long text.
        return header_text(self.instance.header, keyword).replace("\0", "")[:_LONGEST_TEXT]
