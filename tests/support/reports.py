"""Scans with a known mask, their reports, and other people's tools to read them with."""

import dataclasses
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import pypdfium2
from pydicom.uid import generate_uid

from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Prediction, Result, Status
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Segmentation, Volume
from hepacs_workers import phantom
from hepacs_workers.phantom.study import series_images
from hepacs_workers.scan import Scan
from hepacs_workers.stages.measure import measure
from hepacs_workers.stages.segment import from_person
from hepacs_workers.writers import write_outputs
from tests.support.results import FIRST_DAY, SEGMENTER
from tests.support.servers import program


@dataclass(frozen=True)
class Case:
    result: Result
    stack: Stack
    volume: Volume
    segmentation: Segmentation

    def saying(self, prediction=None, **fields):
        result = self.result.model_copy(update=dict(prediction or {}) | fields)
        return dataclasses.replace(self, result=result)

    def write(self, folder, earlier=()):
        folder.mkdir(parents=True, exist_ok=True)
        write_outputs(self.result, Scan(self.stack, self.volume, self.segmentation), folder, earlier)
        return Written(self, folder)


@dataclass(frozen=True)
class Written:
    case: Case
    folder: Path

    @property
    def dicom_files(self):
        return sorted(self.folder.glob("*.dcm"))

    def read(self, name):
        return pydicom.dcmread(self.folder / f"{name}.dcm")

    @property
    def pdf(self):
        return pypdfium2.PdfDocument(self.folder / "report.pdf")

    @property
    def page_text(self):
        return " ".join(self.pdf[0].get_textpage().get_text_bounded().split())


def case_of(folder, draw, doubtful=()):
    """The first stack in a folder, as if the segmenter had found the labels that `draw(geometry)` gives."""
    stack = find_stacks(read_instances(files_in(folder))[0])[0]
    volume = load_volume(stack)
    drawn = from_person(Mask(draw(stack.geometry), stack.geometry))
    segmentation = dataclasses.replace(
        drawn,
        lesion_confidence=(0.9,) * len(drawn.lesion_confidence),
        doubtful=frozenset(doubtful),
        evidence=Evidence.PUBLIC_DATA,
        model=SEGMENTER,
    )
    measured = measure(volume, segmentation)
    result = Result(
        **dict(FIRST_DAY if measured.lesions else Prediction(models=[SEGMENTER])),
        status=Status.DONE,
        source=stack.source(),
        mask_source="model",
        mask_evidence=segmentation.evidence,
        liver_volume_ml=measured.liver_volume_ml,
        tumour_free_volume_ml=measured.tumour_free_volume_ml,
        lesions=measured.lesions,
    )
    return Case(result, stack, volume, segmentation)


def phantom_case(folder, doubtful=(), patient_name="Phantom^Generated", **shape):
    phantom.write_study(folder, patient_name=patient_name, accession_number="A100", **shape)
    return case_of(folder, lambda _: phantom.liver_phantom(**shape)[1].labels, doubtful)


def balls(geometry, lesions=(((-14, 8, 6), 11), ((16, -10, -8), 6))):
    """A round liver in the middle of a grid, with lesions given by their offset (LPS) and radius in mm."""
    index = np.moveaxis(np.indices(geometry.shape), 0, -1) - (np.array(geometry.shape) - 1) / 2
    offsets = index[..., ::-1] @ geometry.affine[:3, :3].T
    labels = (np.linalg.norm(offsets, axis=-1) < 36) * np.uint8(LIVER)
    for centre, radius in lesions:
        labels[np.linalg.norm(offsets - centre, axis=-1) < radius] = TUMOUR
    return labels


def small_images(axes=((2, 0, 0), (0, 2, 0), (0, 0, 4)), shape=(24, 48, 48), **elements):
    """A CT of `balls`, on a grid with these steps from column to column, row to row and slice to slice."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([*axes, (-41.5, -87.25, 130)])
    geometry = Geometry(shape, affine)
    study = pydicom.Dataset()
    study.update({"PatientID": "P1", "PatientName": "Doe^Jane", "StudyDate": "20260105"} | elements)
    study.StudyInstanceUID = generate_uid()
    volume = Volume(np.float32([-100, 60, 160])[balls(geometry)], geometry, "CT")
    return list(series_images(volume, "arterial", study, generate_uid()))


def small_case(folder, images=None, draw=balls):
    folder.mkdir(parents=True)
    for image in images or small_images():
        # Named by a hash, so that the files' order says nothing of the slices'.
        image.save_as(folder / f"{image.SOPInstanceUID}.dcm", enforce_file_format=True)
    return case_of(folder, draw)


def dciodvfy_errors(path):
    run = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace")
    lines = run.stderr.splitlines()
    assert lines, "dciodvfy names the kind of object at least"
    return [line for line in lines if line.startswith(("Error", "Abort")) or " - Error - " in line]


def content_items(node):
    """Every item under a node of a structured report, at any depth."""
    for child in node.get("ContentSequence", []):
        yield child
        yield from content_items(child)


def named(node, code_value):
    def name(item):
        code = item.get("ConceptNameCodeSequence", [pydicom.Dataset()])[0]
        return code.get("CodeValue", code.get("LongCodeValue"))

    return [item for item in content_items(node) if name(item) == code_value]
