"""Each part of a result in words, the same in every kind of report."""

from hepacs.domain import codes
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import (
    ClinicalInput,
    Contribution,
    Criterion,
    Finding,
    Lesion,
    ModelUse,
    Prediction,
    Recommendation,
    Result,
    Source,
    SurvivalEstimate,
    Withheld,
)
from hepacs.report.rounding import horizon, interval, length, number, percent, volume

IF_HCC = "If this lesion is HCC"
NO_LESION = "No lesion found"
NO_LESION_CAVEAT = "Automatic segmentation misses lesions, so this does not rule one out."
GENERATED = "Generated images, not a patient."

# The UCUM units that people would not read as they are, with their spacing.
_UNITS = {"": "", "1": "", "%": "%", "a": " years", "mo": " months", "10*9/L": " x 10^9/L"}


def evidence(level: Evidence) -> str:
    return f"{level.value} ({level.meaning})"


def counted_lesions(result: Result) -> list[Lesion]:
    return [lesion for lesion in result.lesions if not lesion.doubtful]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    """`text` with a capital and a full stop."""
    text = text.strip()
    return capitalised(text) + ("" if text.endswith((".", "!", "?")) else ".")


def within_sentence(text: str) -> str:
    """`text` without its capital, unless that belongs to an abbreviation."""
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]


def source(images: Source) -> str:
    parts = [
        images.modality,
        images.description,
        images.date.isoformat() if images.date else "",
        images.scanner,
    ]
    return ", ".join(filter(None, parts))


def mask(result: Result) -> str:
    if result.mask_source == "person":
        return "Outlined by a person"
    level = f". Evidence: {evidence(result.mask_evidence)}" if result.mask_evidence else ""
    return f"Outlined automatically{level}"


def liver_volumes(result: Result) -> list[tuple[str, str]]:
    volumes = {
        codes.LIVER_VOLUME: result.liver_volume_ml,
        codes.TUMOUR_FREE_VOLUME: result.tumour_free_volume_ml if result.lesions else None,
    }
    return [(code.meaning, volume(ml)) for code, ml in volumes.items() if ml is not None]


def lesion_summary(result: Result) -> str:
    counted = len(counted_lesions(result))
    doubtful = len(result.lesions) - counted
    text = f"{counted} lesion{'' if counted == 1 else 's'} found" if counted else NO_LESION
    text += f", apart from {doubtful} doubtful and not counted." if doubtful else "."
    return text if counted or result.mask_source == "person" else f"{text} {NO_LESION_CAVEAT}"


def lesion_name(lesion: Lesion, hcc_recorded: bool) -> str:
    """hepacs does not diagnose: a lesion is a mass until somebody records HCC."""
    if lesion.doubtful:
        return f"Doubtful mass {lesion.number}"
    return f"{'Tumour' if hcc_recorded else 'Mass'} {lesion.number}"


def lesion_note(lesion: Lesion) -> str:
    return "not counted" if lesion.doubtful else "index lesion" if lesion.is_index else ""


def lesion(found: Lesion, hcc_recorded: bool) -> str:
    note = f" ({lesion_note(found)})" if lesion_note(found) else ""
    size = f"long axis {length(found.long_axis_mm)}, volume {volume(found.volume_ml)}"
    return f"{lesion_name(found, hcc_recorded)}: {size}{note}"


def criterion_basis(item: Criterion) -> str:
    parts = [codes.ANSWER_SOURCES[item.source].meaning, item.detail.rstrip(".")]
    return "; ".join(map(within_sentence, filter(None, parts)))


def criterion(item: Criterion) -> str:
    return f"{codes.CRITERIA[item.name].meaning}: {item.answer} ({criterion_basis(item)})"


def contribution(item: Contribution) -> str:
    points = round(abs(item.effect) * 100)
    amount = f"{points} point{'' if points == 1 else 's'}" if points else "under 1 point"
    return f"{item.name}: {amount} towards {'AR' if item.effect > 0 else 'NAR'}"


def recommendation_notes(advice: Recommendation) -> list[str]:
    """What follows the criteria: DeepDMLR's view, and what would make the choice final."""
    lines = []
    if advice.probability_ar is not None:
        lines.append(f"{codes.PROBABILITY_AR.meaning}: {percent(advice.probability_ar)}")
    if advice.contributions:
        lines.append("Moved most by " + "; ".join(map(contribution, advice.contributions)))
    if advice.would_settle:
        lines.append("Would settle it: " + "; ".join(advice.would_settle))
    return lines


def survival_label(estimate: SurvivalEstimate) -> str:
    label = f"{codes.ENDPOINTS[estimate.endpoint].meaning} at {horizon(estimate.months)}"
    if estimate.operation == "any":
        return label
    return f"{label} {within_sentence(codes.OPERATIONS[estimate.operation].meaning)}"


def survival_code(estimate: SurvivalEstimate) -> codes.Code:
    """Such as OS_36m or RFS_12m_NAR: one code for each figure, for readers that show a flat list."""
    operation = "" if estimate.operation == "any" else f"_{estimate.operation}"
    return codes.Code(f"{estimate.endpoint}_{estimate.months}m{operation}", survival_label(estimate))


def survival(estimate: SurvivalEstimate) -> str:
    figures = f"{percent(estimate.probability)} ({interval(estimate.lower, estimate.upper)})"
    return f"{survival_label(estimate)}: {figures}"


def survival_notes(prediction: Prediction) -> list[str]:
    """How the estimates are to be read."""
    operations = {estimate.operation for estimate in prediction.survival}
    lines = []
    if operations and not prediction.hcc_recorded:
        lines.append(f"{IF_HCC} and is resected.")
    if "any" in operations:
        lines.append("One estimate stands for both operations.")
    if operations - {"any"}:
        lines.append("Figures by operation describe patients who had it, not the effect of choosing it.")
    if any(estimate.endpoint == "RFS" for estimate in prediction.survival):
        lines.append("Recurrence-free means alive without recurrence.")
    return lines


def is_probability(item: Finding) -> bool:
    """Unit '1' is also that of scores and ratios, which must not be shown in per cent."""
    named = any(
        word in f"{item.name} {item.label}".lower() for word in ("probab", "risk", "surviv", "chance")
    )
    return named and item.unit == "1" and not isinstance(item.value, str) and 0 <= item.value <= 1


def finding(item: Finding) -> str:
    if isinstance(item.value, str):
        return f"{item.label}: {item.value}"
    ends = None if item.lower is None or item.upper is None else (item.lower, item.upper)
    if is_probability(item):
        return f"{item.label}: {percent(item.value)}" + (f" ({interval(*ends)})" if ends else "")
    spread = f" ({number(ends[0])} to {number(ends[1])})" if ends else ""
    return f"{item.label}: {number(item.value)}{_unit(item.unit)}{spread}"


def withheld(item: Withheld) -> str:
    return f"{capitalised(item.what)}: {item.reason}"


def unchecked(condition: str) -> str:
    """On its own, a condition such as "no metastasis" would read as a finding."""
    return f"Assumed, but not recorded: {condition}"


def input_value(item: ClinicalInput) -> str:
    if isinstance(item.value, bool):
        return "yes" if item.value else "no"
    value = item.value if isinstance(item.value, str) else number(item.value)
    return f"{item.comparator}{value}{_unit(item.unit)}"


def input_origin(item: ClinicalInput) -> str:
    return ", ".join(filter(None, [item.source, item.date.isoformat() if item.date else ""]))


def clinical_input(item: ClinicalInput) -> str:
    return f"{item.label}: {input_value(item)} ({input_origin(item)})"


def model(use: ModelUse) -> str:
    return f"{use.name} {use.version} [{use.evidence}]" + (f". {sentence(use.note)}" if use.note else "")


def _unit(unit: str) -> str:
    return _UNITS.get(unit, f" {unit}")
