"""From a study's files to its result. `hepacs run` and the workers both take this one path."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.errors import InputError, NeedsReview
from hepacs.domain.evidence import Evidence
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import software_version
from hepacs.domain.result import Features, Measurements, Result, Source, Status, Withheld
from hepacs.imaging.dicom.instances import lost_images, read_instances
from hepacs.imaging.dicom.stacks import Stack
from hepacs.imaging.files import read_mask
from hepacs.imaging.volume import LIVER, Mask, Segmentation, Volume
from hepacs_workers.scan import Scan
from hepacs_workers.stages.measure import measure
from hepacs_workers.stages.phases import choose_arterial
from hepacs_workers.stages.predict import ScanEvidence, predict
from hepacs_workers.stages.radiomics.features import with_sequences
from hepacs_workers.stages.segment import check, from_person
from hepacs_workers.tools import Tools

_NAMED_PROBLEMS = 3


@dataclass(frozen=True)
class Request:
    files: Sequence[Path]
    clinical: Callable[[Dataset, dt.date | None], ClinicalRecord]
    """Gives the patient's clinical data, from an image's header and the date of the scan."""
    series: str | None = None
    part: str | None = None
    arterial_only: bool = False
    mask: Path | None = None
    """A person's, which wins over the model's."""
    index_point: tuple[float, float, float] | None = None
    """In the lesion that a reader chose as the index one, in patient coordinates."""
    study_files: Sequence[Path] = ()
    """All that there are of the study, where `files` are only the chosen series."""


@dataclass(frozen=True, eq=False)
class Analysis:
    result: Result
    header: Dataset | None = None
    """Of any image of the study, for a notice that has to name the patient."""
    scan: Scan | None = None
    clinical: ClinicalRecord | None = None
    """What the prediction was given."""
    liver_is_cut: bool = False
    unreadable: Sequence[str] = ()


def analyse(request: Request, tools: Tools) -> Analysis:
    with tools.stage("choose"):
        instances, unreadable = read_instances(request.files)
        choice = choose_arterial(
            instances,
            segment=tools.segment,
            named_series=request.series,
            named_part=request.part,
            arterial_only=request.arterial_only,
            lost=lost_images(request.files, instances),
        )
    known: dict[str, Any] = {"series": choice.verdicts, "software_version": software_version()}
    if choice.status is not Status.DONE or choice.stack is None or choice.volume is None:
        header = next((instance.header for instance in instances if instance.is_image), None)
        status = Status.FAILED if unreadable and not instances else choice.status
        reason = _with_causes(choice.reason, unreadable)
        return Analysis(Result(status=status, reason=reason, patient_id=_patient_id(header), **known), header)

    stack, volume, header = choice.stack, choice.volume, choice.stack.middle.instance.header
    with tools.stage("segment"):
        if request.mask:
            segmentation = _corrected(request.mask, stack, volume, tools)
        else:
            segmentation = choice.segmentation or tools.segment(volume)
        concerns = check(volume, segmentation)
    scan = Scan(stack, volume, segmentation)
    known |= {
        "patient_id": _patient_id(header),
        "source": (source := stack.source()),
        "mask_source": "model" if segmentation.model else "person",
        "mask_evidence": segmentation.evidence,
        "mask_confidence": segmentation.confidence,
    }
    record = None
    try:
        if segmentation.evidence is Evidence.SIMULATED and not source.generated:
            raise NeedsReview("The active segmenter was trained on generated scans, and is not for patients.")
        if concerns:
            raise NeedsReview(" ".join(concern.reason for concern in concerns))
        record = request.clinical(header, source.date)
        result = Result(status=Status.DONE, **known, **_findings(scan, source, record, request, tools))
    except NeedsReview as doubt:
        result = Result(status=Status.NEEDS_REVIEW, reason=str(doubt), **known)
    liver_is_cut = any(concern.kind == "cut_liver" for concern in concerns)
    return Analysis(result, header, scan, record, liver_is_cut, unreadable)


def _corrected(path: Path, stack: Stack, volume: Volume, tools: Tools) -> Segmentation:
    mask = read_mask(path, volume.geometry, stack.series_uid)
    if not (mask.labels == LIVER).any():
        # Readers often outline the lesions alone.
        liver = np.minimum(tools.segment(volume).mask.labels, LIVER)
        mask = Mask(np.maximum(mask.labels, liver), mask.geometry)
    return from_person(mask)


def _findings(
    scan: Scan, source: Source, record: ClinicalRecord, request: Request, tools: Tools
) -> dict[str, Any]:
    """The fields of a result that follow from a mask which has passed its checks."""
    segmentation = scan.segmentation
    with tools.stage("measure"):
        measurements = measure(scan.volume, segmentation, _lesion_at(request.index_point, segmentation))
    with tools.stage("radiomics"):
        features, withheld = _radiomics(scan, measurements, request, tools)
    with tools.stage("predict"):
        evidence = ScanEvidence(source, measurements, features, segmentation.evidence)
        prediction = predict(record, tools.registry, evidence)
    return dict(prediction) | {
        "liver_volume_ml": measurements.liver_volume_ml,
        "tumour_free_volume_ml": measurements.tumour_free_volume_ml,
        "lesions": measurements.lesions,
        "radiomics": features,
        "withheld": withheld + prediction.withheld,
        "models": ([segmentation.model] if segmentation.model else []) + prediction.models,
    }


def _lesion_at(point: tuple[float, float, float] | None, segmentation: Segmentation) -> int | None:
    """A later mask may have no counted lesion there, and then the largest is the index one again."""
    if point is None:
        return None
    geometry = segmentation.mask.geometry
    voxel = np.rint(np.linalg.solve(geometry.affine, (*point, 1))[2::-1]).astype(int)
    if (voxel < 0).any() or (voxel >= geometry.shape).any():
        return None
    return int(segmentation.lesion_map[tuple(voxel)]) or None


def _radiomics(
    scan: Scan, measurements: Measurements, request: Request, tools: Tools
) -> tuple[Features | None, list[Withheld]]:
    index = next((lesion for lesion in measurements.lesions if lesion.is_index), None)
    if index is None:
        return None, []
    region = scan.segmentation.lesion_map == index.number
    try:
        features = tools.features(scan.volume, region)
    except InputError as error:
        return None, [Withheld(what="radiomics", reason=str(error))]
    if not tools.sequences(scan.volume.modality):
        return features, []
    return with_sequences(features, scan, region, request.study_files or request.files, tools)


def _patient_id(header: Dataset | None) -> str | None:
    return None if header is None else header_text(header, "PatientID") or None


def _with_causes(reason: str, unreadable: Sequence[str]) -> str:
    unnamed = [problem for problem in unreadable if problem not in reason]
    if not unnamed:
        return reason
    more = f"; and {len(unnamed) - _NAMED_PROBLEMS} more" if len(unnamed) > _NAMED_PROBLEMS else ""
    return f"{reason} Unreadable: {'; '.join(unnamed[:_NAMED_PROBLEMS])}{more}."
