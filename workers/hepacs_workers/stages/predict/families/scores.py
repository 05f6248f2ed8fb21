"""Published scores and stages, and what the mask adds to them."""

from hepacs.clinical.scores import COMPUTED
from hepacs.clinical.variable import Span
from hepacs.clinical.vocabulary import SCORES, VARIABLES
from hepacs.domain.evidence import Evidence, weakest
from hepacs.domain.result import ClinicalInput, Finding, Prediction, Provenance
from hepacs.models.registry import Registry
from hepacs.report import rounding, wording
from hepacs_workers.stages.predict.patient_inputs import MASK, PatientInputs, ScanEvidence

_FAMILY = "scores"
# Readers differ by millimetres, and a weak mask by more. Past this, the two are hardly the same lesion.
_SIZE_FACTOR, _SIZE_CM = 1.5, 1.5
# The error of a long axis, as a share of it: between readers, and what RECIST takes for a true change.
_READER_ERROR, _MODEL_ERROR, _LEAST_ERROR_MM = 0.1, 0.2, 2
_SINGLE_LIMITS_MM = {20: "BCLC stage 0", 50: "the Milan criteria"}
_SEVERAL_LIMITS_MM = {30: "the Milan criteria and BCLC stage A"}


def contribute(case: PatientInputs, registry: Registry) -> Prediction:
    known = (case.record.values.get(variable.name) for variable in SCORES)
    findings = [_score(case, score) for score in known if score and score.source == COMPUTED]
    if scan := case.scan:
        findings += _liver_ratio(case, scan) + _size_conflict(case, scan) + _borderline(case, scan)
    return Prediction(findings=findings)


def _score(case: PatientInputs, score: ClinicalInput) -> Finding:
    case.use(score.name)
    is_number = VARIABLES[score.name].is_numeric and not score.comparator
    return Finding(
        family=_FAMILY,
        name=score.name,
        label=score.label,
        value=wording.input_value(score) if score.comparator else score.value,
        unit=(score.unit or "1") if is_number else "",
        evidence=case.evidence(Evidence.PUBLISHED, score.name),
    )


def _liver_ratio(case: PatientInputs, scan: ScanEvidence) -> list[Finding]:
    standard = case.span("standard_liver_volume")
    if standard is None or standard.low != standard.high:
        return []
    case.use("standard_liver_volume")
    return [
        Finding(
            family=_FAMILY,
            name="tumour_free_ratio",
            label="Tumour-free volume over standard liver volume",
            value=round(100 * scan.measurements.tumour_free_volume_ml / standard.low),
            unit="%",
            evidence=weakest(Evidence.PUBLISHED, scan.mask_evidence),
        )
    ]


def _size_conflict(case: PatientInputs, scan: ScanEvidence) -> list[Finding]:
    if not scan.lesions:
        return []
    longest_mm = max(lesion.long_axis_mm for lesion in scan.lesions)
    if not _far_apart(case.record.span("tumour_size"), longest_mm / 10):
        return []
    recorded = wording.input_value(case.record.values["tumour_size"])
    case.use("tumour_size")
    return [
        Finding(
            family=_FAMILY,
            name="size_conflict",
            label="Check the tumour's size",
            value=f"{recorded} is on record and was used; the outline measures {rounding.length(longest_mm)}",
            evidence=weakest(Evidence.PUBLISHED, scan.mask_evidence),
        )
    ]


def _borderline(case: PatientInputs, scan: ScanEvidence) -> list[Finding]:
    """Where the outline's error reaches across a limit of size."""
    size, count = case.record.values.get("tumour_size"), case.record.span("tumour_count").low
    if size is None or size.source != MASK or count > 3:
        return []
    largest = max(scan.lesions, key=lambda lesion: lesion.long_axis_mm)
    share = _MODEL_ERROR if largest.provenance in (None, Provenance.AUTOMATIC) else _READER_ERROR
    error_mm = max(share * largest.long_axis_mm, _LEAST_ERROR_MM)
    measured = f"{rounding.length(largest.long_axis_mm)}, give or take {error_mm:.0f} mm"
    return [
        Finding(
            family=_FAMILY,
            name="size_borderline",
            label="Borderline size",
            value=f"{measured}, against the limit of {limit_mm} mm for {rule}",
            evidence=weakest(Evidence.PUBLISHED, scan.mask_evidence),
        )
        for limit_mm, rule in (_SINGLE_LIMITS_MM if count == 1 else _SEVERAL_LIMITS_MM).items()
        if abs(largest.long_axis_mm - limit_mm) <= error_mm
    ]


def _far_apart(recorded: Span, measured_cm: float) -> bool:
    smaller, larger = sorted((measured_cm, min(max(measured_cm, recorded.low), recorded.high)))
    return larger > max(smaller * _SIZE_FACTOR, smaller + _SIZE_CM)
