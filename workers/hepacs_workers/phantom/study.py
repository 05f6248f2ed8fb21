"""The phantom as a DICOM study."""

import datetime as dt
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from hepacs.domain.result import Modality
from hepacs.imaging.dicom.provenance import seal_as_generated
from hepacs.imaging.volume import Volume
from hepacs_workers.phantom.scan import liver_phantom
from hepacs_workers.phantom.tissues import PHASES, Phase
from hepacs_workers.phantom.tumours import Look

_INJECTION = dt.time(10, 5)
_SECONDS_AFTER_INJECTION = dict(zip(PHASES, (-90, 20, 33, 70, 180), strict=True))
_MODALITY_ELEMENTS: dict[Modality, dict[str, object]] = {
    "CT": {
        "SOPClassUID": CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "KVP": 120,
        "RescaleIntercept": 0,
        "RescaleSlope": 1,
        "WindowCenter": 60,
        "WindowWidth": 400,
    },
    "MR": {
        "SOPClassUID": MRImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
        "ScanningSequence": "GR",
        "SequenceVariant": "SP",
        "ScanOptions": "FS",
        "MRAcquisitionType": "3D",
        "RepetitionTime": 3.9,
        "EchoTime": 1.4,
        "EchoTrainLength": 1,
        "FlipAngle": 10,
        "MagneticFieldStrength": 1.5,
        "WindowCenter": 320,
        "WindowWidth": 640,
    },
}


def write_study(
    folder: Path,
    *,
    seed: int = 0,
    patient_id: str = "PHANTOM-1",
    patient_name: str = "Phantom^Generated",
    birth_date: dt.date | None = dt.date(1962, 3, 14),
    sex: str = "M",
    accession_number: str = "",
    date: dt.date | None = None,
    modality: Modality = "CT",
    phases: Sequence[Phase] = ("arterial",),
    tumour_mm: float = 45,
    look: Look = "necrotic",
    satellites: int = 0,
    matrix: int = 256,
    slices: int = 56,
) -> list[Path]:
    """Writes a series for each phase, and returns the files in order of phase and slice.

    The study's UID follows from the seed, patient, modality and date (by default today), and an image's
    from all that shapes it: a second call repeats the study, or with other phases adds to it.
    """
    date = date or dt.date.today()
    uid = _uid(seed, patient_id, date, modality)
    study = study_elements(uid, patient_id, patient_name, birth_date, sex, accession_number, date)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for phase in phases:
        volume, _ = liver_phantom(
            seed, modality, phase, tumour_mm, look=look, satellites=satellites, matrix=matrix, slices=slices
        )
        series_uid = _uid(study.StudyInstanceUID, phase, tumour_mm, look, satellites, matrix, slices)
        for image in series_images(volume, phase, study, series_uid):
            paths.append(folder / f"{phase}-{image.InstanceNumber:04}.dcm")
            image.save_as(paths[-1], enforce_file_format=True)
    return paths


def study_elements(
    uid: str,
    patient_id: str,
    patient_name: str,
    birth_date: dt.date | None,
    sex: str,
    accession_number: str,
    date: dt.date,
) -> Dataset:
    return _dataset(
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "PatientID": patient_id,
            "PatientName": patient_name,
            "PatientBirthDate": f"{birth_date:%Y%m%d}" if birth_date else "",
            "PatientSex": sex,
            "StudyInstanceUID": uid,
            "StudyDate": f"{date:%Y%m%d}",
            "StudyTime": "100000",
            "StudyID": "1",
            "StudyDescription": "Generated liver phantom",
            "AccessionNumber": accession_number,
            "ReferringPhysicianName": "",
        }
    )


def _dataset(values: dict[str, object]) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def series_images(volume: Volume, phase: Phase, study: Dataset, series_uid: str) -> Iterator[Dataset]:
    """A phantom's volume as single-frame images, under the patient and study elements of `study`."""
    geometry = volume.geometry
    shared = {**_series_elements(volume, phase, study), "SeriesInstanceUID": series_uid}
    for index, plane in enumerate(volume.voxels):
        image = _dataset({element.keyword: element.value for element in study} | shared)
        image.SOPInstanceUID = _uid(series_uid, index)
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = (geometry.affine @ (0, 0, index, 1))[:3].round(4).tolist()
        image.add_new("PixelData", "OW", plane.astype("<i2").tobytes())
        seal_as_generated(image, plane)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        yield image


def _series_elements(volume: Volume, phase: Phase, study: Dataset) -> dict[str, object]:
    slices, rows, columns = volume.geometry.shape
    spacing = volume.geometry.spacing
    directions = volume.geometry.affine[:3, :2] / spacing[:2]
    injection = dt.datetime.combine(dt.date.min, _INJECTION)
    time = f"{injection + dt.timedelta(seconds=_SECONDS_AFTER_INJECTION[phase]):%H%M%S}"
    agent = {
        "ContrastBolusAgent": "Iohexol" if volume.modality == "CT" else "Gadobutrol",
        "ContrastBolusStartTime": f"{injection:%H%M%S}",
    }
    return {
        **_MODALITY_ELEMENTS[volume.modality],
        **({} if phase == "unenhanced" else agent),
        "Modality": volume.modality,
        "Manufacturer": "hepacs",
        "ManufacturerModelName": "Generated phantom",
        "SeriesNumber": PHASES.index(phase) + 1,
        "SeriesDescription": f"Liver {phase.replace('_', ' ')}",
        "SeriesDate": study.StudyDate,
        "SeriesTime": time,
        "BodyPartExamined": "LIVER",
        "PatientPosition": "HFS",
        "FrameOfReferenceUID": _uid(study.StudyInstanceUID, "frame of reference"),
        "PositionReferenceIndicator": "",
        "AcquisitionNumber": PHASES.index(phase) + 1,
        "AcquisitionDate": study.StudyDate,
        "AcquisitionTime": time,
        "ImagesInAcquisition": slices,
        "ImageOrientationPatient": directions.T.ravel().round(8).tolist(),
        "PixelSpacing": spacing[1::-1].round(4).tolist(),
        "SliceThickness": round(float(spacing[2]), 4),
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }


def _uid(*parts: object) -> str:
    return generate_uid(entropy_srcs=["hepacs phantom", repr(parts)])
