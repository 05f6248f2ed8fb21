"""The baseline of `benchmarks.pipeline`: the same job on the libraries as they come, with no waiting.

pynetdicom receives and sends, pydicom decodes, ONNX Runtime segments, SimpleITK registers, PyRadiomics
computes the features and highdicom writes the results. It keeps no database and flushes nothing. Where no
library does the work (sorting slices, preprocessing, fusing, measuring, predicting and the page), it borrows
hepacs's own code.
"""

import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt

from benchmarks import stock_reports
from benchmarks.registration import stock_registration
from benchmarks.segmentation import stock_runtime
from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.result import Phase, Result, Status
from hepacs.imaging.dicom.instances import DicomInstance
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.volume import Volume
from hepacs.models.bundle import SegmenterRole
from hepacs.models.registry import Registry
from hepacs_workers.radiomics import extract_features
from hepacs_workers.stages.measure import measure
from hepacs_workers.stages.predict import ScanEvidence, predict
from hepacs_workers.stages.register import AlignedPhase
from hepacs_workers.stages.segment import Segmenter
from hepacs_workers.stages.segment.fusion import fuse
from hepacs_workers.stages.segment.outlines import Outline
from hepacs_workers.stages.segment.settings import MODEL_FILE


def stock_segmenter():
    bundle = Registry().find("segmenter")
    segmenter = Segmenter(bundle, "cpu")
    segmenter.engine = stock_runtime(bundle.read(MODEL_FILE))
    return segmenter


def decoded(stack):
    images = [frame.instance.header for frame in stack.frames]
    voxels = np.stack([apply_modality_lut(image.pixel_array, image).astype(np.float32) for image in images])
    return Volume(voxels, stack.geometry, stack.modality)


def analyse(paths, segmenter):
    """One phase is taken as the arterial one, and three as unenhanced, arterial and portal."""
    stacks = find_stacks(DicomInstance(path, pydicom.dcmread(path)) for path in paths)
    stacks.sort(key=lambda each: each.middle.number("AcquisitionNumber") or 0)
    names = [Phase.ARTERIAL] if len(stacks) == 1 else [Phase.UNENHANCED, Phase.ARTERIAL, Phase.PORTAL]
    others = dict(zip(names, stacks, strict=True))
    volume = decoded(stack := others.pop(Phase.ARTERIAL))
    phases = [AlignedPhase(Phase.ARTERIAL, volume, None)]
    for phase, other in zip(others, map(decoded, others.values()), strict=True):
        phases.append(AlignedPhase(phase, other, stock_registration(volume, other)))
    outlines = [Outline(each.phase, SegmenterRole.LIVER, segmenter.segment(each.volume)) for each in phases]
    segmentation = fuse(outlines, phases).segmentation
    measured = measure(volume, segmentation, None, phases)
    index = next((lesion.number for lesion in measured.lesions if lesion.is_index), None)
    features = index and extract_features(volume, segmentation.lesion_map == index, engine="pyradiomics")
    evidence = ScanEvidence(stack.source(), measured, features, segmentation.evidence)
    result = Result(
        status=Status.DONE,
        source=stack.source(),
        liver_volume_ml=measured.liver_volume_ml,
        lesions=measured.lesions,
        radiomics=features,
        **dict(predict(ClinicalRecord(), Registry(), evidence)),
    )
    return stock_reports.results(result, stack, volume, segmentation)


def main(port, pacs_port, folder):
    segmenter, received = stock_segmenter(), []

    def store(event):
        received.append(folder / f"{len(received)}.dcm")
        received[-1].write_bytes(event.encoded_dataset())
        return 0x0000

    def answer():
        datasets = analyse(received, segmenter)
        received.clear()
        contexts = [build_context(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets]
        association = AE("HEPACS").associate("127.0.0.1", pacs_port, contexts, ae_title="PACS")
        for dataset in datasets:
            association.send_c_store(dataset)
        association.release()

    entity = AE("HEPACS")
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [
        (evt.EVT_C_STORE, store),
        (evt.EVT_RELEASED, lambda _: threading.Thread(target=answer).start()),
    ]
    entity.start_server(("127.0.0.1", port), evt_handlers=handlers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))
