"""The same images as other senders would store them: re-encoded, turned, or folded into one object."""

import copy
import subprocess

import highdicom
import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.volume import Geometry, Volume
from hepacs_workers.phantom.study import series_images
from tests.support.servers import program

# A liver and a tumour on the grid of the `small` fixture.
LABELS = np.zeros((6, 32, 40), np.uint8)
LABELS[1:5, 4:20, 6:30] = 1
LABELS[2:4, 8:12, 9:15] = 2

_DCMTK = {
    uid.ImplicitVRLittleEndian: ("dcmconv", "+ti"),
    uid.ExplicitVRLittleEndian: ("dcmconv", "+te"),
    uid.ExplicitVRBigEndian: ("dcmconv", "+tb"),
    uid.DeflatedExplicitVRLittleEndian: ("dcmconv", "+td"),
    uid.RLELossless: ("dcmcrle",),
    uid.JPEGLosslessSV1: ("dcmcjpeg", "+e1"),
    uid.JPEGLossless: ("dcmcjpeg", "+el"),
    uid.JPEGExtended12Bit: ("dcmcjpeg", "+ee", "+q", "100"),
    uid.JPEGBaseline8Bit: ("dcmcjpeg", "+eb", "+q", "100"),
    uid.JPEGLSLossless: ("dcmcjpls",),
    uid.JPEGLSNearLossless: ("dcmcjpls", "+en"),
}
LOSSY = (uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)


def transcode(path, syntax):
    """Rewrites a file in another transfer syntax, with an encoder that is not the decoder under test."""
    if syntax in _DCMTK:
        name, *options = _DCMTK[syntax]
        subprocess.run([program(name), *options, path, path], check=True, capture_output=True)
        return
    image = pydicom.dcmread(path)
    frames = image.pixel_array.reshape(-1, image.Rows, image.Columns)
    if syntax in (uid.JPEG2000, uid.JPEG2000Lossless):
        quality = {"level": 100, "reversible": False} if syntax in LOSSY else {"reversible": True}
        streams = [imagecodecs.jpeg2k_encode(frame, codecformat="j2k", **quality) for frame in frames]
    else:
        streams = [imagecodecs.htj2k_encode(frame, reversible=True) for frame in frames]
    image.add_new("PixelData", "OB", encapsulate([bytes(stream) for stream in streams]))
    image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path)


def new_study():
    study = Dataset()
    study.update({"PatientID": "P1", "PatientName": "Test^Patient", "PatientBirthDate": "", "PatientSex": ""})
    study.update({"StudyDate": "20260301", "StudyTime": "100000", "StudyID": "1", "AccessionNumber": ""})
    study.update({"StudyInstanceUID": uid.generate_uid(), "ReferringPhysicianName": ""})
    return study


def images_of(volume, phase="arterial", study=None, **elements):
    """A volume as one series. An element given as None is removed."""
    return edited(list(series_images(volume, phase, study or new_study(), uid.generate_uid())), **elements)


def edited(images, **elements):
    for image in images:
        for keyword, value in elements.items():
            if value is None:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value)
    return images


def as_one_series(*series):
    images = [image for each in series for image in each]
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number
    first = images[0]
    shared = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription")
    return edited(images, ImagesInAcquisition=None, **{keyword: first.get(keyword) for keyword in shared})


def save(images, folder):
    """Under names that say nothing of the order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / uid.generate_uid()[-16:] for _ in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def stacks_in(folder):
    return find_stacks(read_instances(files_in(folder))[0])


def turned(volume, order=(0, 1, 2), flips=()):
    """The same voxels at the same places, with the array's axes reversed and then reordered."""
    affine, shape = volume.geometry.affine.copy(), volume.geometry.shape
    for axis in flips:
        affine[:3, 3] += affine[:3, 2 - axis] * (shape[axis] - 1)
        affine[:3, 2 - axis] *= -1
    affine[:, :3] = affine[:, [2 - axis for axis in order[::-1]]]
    voxels = np.ascontiguousarray(np.flip(volume.voxels, flips).transpose(order))
    return Volume(voxels, Geometry(voxels.shape, affine), volume.modality)


def legacy_converted(images):
    """One Legacy Converted Enhanced object, made by highdicom."""
    name = f"LegacyConvertedEnhanced{images[0].Modality}Image"
    return getattr(highdicom.legacy, name)(images, uid.generate_uid(), 1, uid.generate_uid(), 1)


def enhanced(images):
    """One Enhanced CT or MR object with the frames' own elements in functional groups, and only there."""
    whole = copy.deepcopy(images[0])
    is_ct = whole.Modality == "CT"
    whole.SOPClassUID = uid.EnhancedCTImageStorage if is_ct else uid.EnhancedMRImageStorage
    whole.NumberOfFrames = len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    whole.SharedFunctionalGroupsSequence = [
        _item(
            PixelMeasuresSequence=[
                _item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)
            ],
            PlaneOrientationSequence=[_item(ImageOrientationPatient=whole.ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        _item(
            PlanePositionSequence=[_item(ImagePositionPatient=image.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                _item(
                    RescaleSlope=image.get("RescaleSlope", 1),
                    RescaleIntercept=image.get("RescaleIntercept", 0),
                )
            ],
            FrameContentSequence=[
                _item(
                    TemporalPositionIndex=image.get("TemporalPositionIdentifier", 1),
                    FrameAcquisitionDateTime=image.StudyDate + image.AcquisitionTime,
                )
            ],
            **{f"{whole.Modality}ImageFrameTypeSequence": [_item(FrameType=image.ImageType)]},
        )
        for image in images
    ]
    moved = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope"
    gone = "RescaleIntercept AcquisitionTime AcquisitionNumber TemporalPositionIdentifier ImagesInAcquisition"
    return edited([whole], **dict.fromkeys(f"{moved} {gone}".split()))[0]


def _item(**elements):
    return edited([Dataset()], **elements)[0]
