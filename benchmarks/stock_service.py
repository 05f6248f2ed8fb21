"""The baseline of `benchmarks.pipeline`: the same job on the libraries as they come, with no waiting.

pynetdicom receives and sends, pydicom decodes, ONNX Runtime segments, PyRadiomics computes the features
and highdicom writes the SEG. It keeps no database and flushes nothing. Where no library does the work
(preprocessing, measuring, predicting, the SRs and the page), it borrows hepacs's own code.
"""

import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import highdicom
import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut
from pydicom.sr.codedict import codes
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt

from benchmarks.segmentation import stock_runtime
from hepacs.clinical.record import ClinicalRecord
from hepacs.registry import Registry
from hepacs.result import Result, Status
from hepacs_workers.dicom.instances import Instance
from hepacs_workers.dicom.stacks import find_stacks
from hepacs_workers.measurement import measure
from hepacs_workers.prediction import ScanEvidence, predict
from hepacs_workers.radiomics import extract_features
from hepacs_workers.reports import outputs
from hepacs_workers.segmentation import Segmenter
from hepacs_workers.segmentation.settings import MODEL_FILE
from hepacs_workers.volume import Volume

REQUIRED_BY_HIGHDICOM = ("StudyID", "StudyTime", "AccessionNumber", "PatientBirthDate", "PatientSex")


def highdicom_seg(result, stack, segmentation, segments, path):
    sources = [frame.instance.header for frame in stack.frames]
    for keyword in REQUIRED_BY_HIGHDICOM:
        sources[0].setdefault(keyword, "")
    algorithm = highdicom.AlgorithmIdentificationSequence("stock", codes.DCM.ArtificialIntelligence, "1")
    descriptions = [
        highdicom.seg.SegmentDescription(
            each.number, each.label, codes.SCT.AnatomicalStructure, codes.SCT.Liver, "AUTOMATIC", algorithm
        )
        for each in segments
    ]
    lesions = [segmentation.lesion_map == lesion.number for lesion in result.lesions]
    pixels = np.stack([segmentation.mask.labels > 0, *lesions], axis=-1)
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    seg = highdicom.seg.Segmentation(
        sources, pixels, "BINARY", descriptions, *identity, omit_empty_frames=False
    )
    seg.save_as(path)
    return seg


def analyse(paths, segmenter, folder):
    (stack,) = find_stacks(Instance(path, pydicom.dcmread(path)) for path in paths)
    images = [frame.instance.header for frame in stack.frames]
    voxels = np.stack([apply_modality_lut(image.pixel_array, image).astype(np.float32) for image in images])
    volume = Volume(voxels, stack.geometry, stack.modality)
    segmentation = segmenter.segment(volume)
    measured = measure(volume, segmentation)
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
    with mock.patch.object(outputs, "write_seg", highdicom_seg):
        return [
            path
            for path in outputs.write_outputs(result, stack, volume, segmentation, folder)
            if path.suffix == ".dcm"
        ]


def main(port, pacs_port, folder):
    bundle = Registry().find("segmenter")
    segmenter = Segmenter(bundle, "cpu")
    segmenter.engine = stock_runtime(bundle.read(MODEL_FILE))
    received = []

    def store(event):
        received.append(folder / f"{len(received)}.dcm")
        received[-1].write_bytes(event.encoded_dataset())
        return 0x0000

    def answer():
        datasets = [pydicom.dcmread(path) for path in analyse(received, segmenter, folder / "out")]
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
