"""The five DICOM results of `benchmarks.stock_service`, written with highdicom and pydicom.

Only what no library has is hepacs's own: the codes, the sentences, and the page with its pictures.
"""

import highdicom
import numpy as np
from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from hepacs.domain.codes import SHAPE_FEATURES
from hepacs.report import narrative, wording
from hepacs_workers.scan import Scan
from hepacs_workers.writers import page
from hepacs_workers.writers.structured_reports import PROCEDURES, UNITS
from hepacs_workers.writers.typesetting import rendered, typeset

REQUIRED_BY_HIGHDICOM = ("StudyID", "StudyTime", "AccessionNumber", "PatientBirthDate", "PatientSex")


def results(result, stack, volume, segmentation):
    sources = [frame.instance.header for frame in stack.frames]
    for keyword in REQUIRED_BY_HIGHDICOM:
        sources[0].setdefault(keyword, "")
    seg = seg_of(result, sources, segmentation)
    document = narrative.document_of(result)
    pdf = typeset(page.report(document, result, Scan(stack, volume, segmentation)))
    summary = highdicom.sc.SCImage.from_ref_dataset(
        sources[0], rendered(pdf), "RGB", 8, "PATIENT", *new_series(), "maker", patient_orientation=("L", "F")
    )
    return [
        seg,
        report([*sources, seg], measurement_groups(result, sources, seg), [wording.lesion_summary(result)]),
        report([*sources, seg], [survival_group(result)], document.text.splitlines()),
        encapsulated(pdf, sources[0]),
        summary,
    ]


def new_series():
    return highdicom.UID(), 1, highdicom.UID(), 1


def coded(code):
    return sr.CodedConcept(code.value, code.scheme, code.meaning[:64])


def seg_of(result, sources, segmentation):
    algorithm = highdicom.AlgorithmIdentificationSequence("stock", codes.DCM.ArtificialIntelligence, "1")
    kinds = [codes.SCT.Liver, *[codes.SCT.Mass] * len(result.lesions)]
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, kind.meaning, codes.SCT.AnatomicalStructure, kind, "AUTOMATIC", algorithm
        )
        for number, kind in enumerate(kinds, 1)
    ]
    lesions = [segmentation.lesion_map == lesion.number for lesion in result.lesions]
    pixels = np.stack([segmentation.mask.labels > 0, *lesions], axis=-1)
    maker = ("maker", "model", "1", "1")
    return highdicom.seg.Segmentation(
        sources, pixels, "BINARY", descriptions, *new_series(), *maker, omit_empty_frames=False
    )


def measurement_groups(result, sources, seg):
    liver = [sr.Measurement(codes.SCT.Volume, result.liver_volume_ml, codes.UCUM.CubicCentimeter)]
    figures = [liver, *(lesion_figures(lesion, result, sources) for lesion in result.lesions)]
    series = sr.SourceSeriesForSegmentation.from_source_image(sources[0])
    return [
        sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(highdicom.UID(), segment.SegmentLabel),
            referenced_segment=sr.ReferencedSegment(
                seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, source_series=series
            ),
            finding_type=segment.segmented_property_type,
            finding_sites=[sr.FindingSite(codes.SCT.Liver)],
            measurements=measurements,
        )
        for segment, measurements in zip(seg.SegmentSequence, figures, strict=True)
    ]


def lesion_figures(lesion, result, sources):
    # highdicom allows no line in a group about a segment, so the long axis names only its image.
    image = sr.SourceImageForMeasurement.from_source_image(sources[lesion.long_axis.slice_index])
    features = result.radiomics.values if lesion.is_index else {}
    return [
        sr.Measurement(codes.SCT.Volume, lesion.volume_ml, codes.UCUM.CubicCentimeter),
        sr.Measurement(
            codes.SCT.LongAxis, lesion.long_axis_mm, codes.UCUM.Millimeter, referenced_images=[image]
        ),
        *(
            sr.Measurement(coded(name), value, UNITS[unit])
            for feature, (name, unit) in SHAPE_FEATURES.items()
            if (value := features.get(feature)) is not None
        ),
    ]


def survival_group(result):
    figures = [
        sr.Measurement(coded(wording.survival_code(each)), 100 * value, codes.UCUM.Percent)
        for each in result.survival
        for value in (each.probability, each.lower, each.upper)
    ]
    tracking = sr.TrackingIdentifier(highdicom.UID(), "Decision")
    return sr.MeasurementsAndQualitativeEvaluations(tracking, measurements=figures)


def report(evidence, groups, lines):
    device = sr.ObserverContext(codes.DCM.Device, sr.DeviceObserverIdentifyingAttributes(highdicom.UID()))
    procedure = PROCEDURES[evidence[0].Modality]
    content = sr.MeasurementReport(sr.ObservationContext(observer_device_context=device), procedure, groups)
    content[0].ContentSequence.extend(
        sr.TextContentItem(codes.DCM.Comment, line, "CONTAINS") for line in lines if line
    )
    return sr.ComprehensiveSR(evidence, content, *new_series(), "maker")


def encapsulated(pdf, source):
    """highdicom has no class for it, so its base class gives the header and pydicom takes the rest."""
    series, number, instance, _ = new_series()
    document = highdicom.SOPClass(
        source.StudyInstanceUID,
        series,
        number,
        instance,
        EncapsulatedPDFStorage,
        1,
        "DOC",
        transfer_syntax_uid=ExplicitVRLittleEndian,
    )
    document.copy_patient_and_study_information(source)
    document.ConversionType, document.BurnedInAnnotation, document.DocumentTitle = "WSD", "YES", "Report"
    document.AcquisitionDateTime, document.ConceptNameCodeSequence = "", []
    document.MIMETypeOfEncapsulatedDocument, document.EncapsulatedDocument = "application/pdf", pdf
    return document
