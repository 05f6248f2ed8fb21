"""The sentences and the rounding that people see, the same in every kind of report."""

from typing import NamedTuple

from hepacs import codes
from hepacs.evidence import Evidence
from hepacs.result import (
    DISCLAIMER,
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
    Status,
    SurvivalEstimate,
    Withheld,
)
from hepacs.rounding import horizon, interval, length, number, percent, volume
from hepacs.rounding import rounded_interval as rounded_interval
from hepacs.rounding import rounded_percent as rounded_percent

IF_HCC = "If this lesion is HCC"
NO_LESION = "No lesion found"
NO_LESION_CAVEAT = "Automatic segmentation misses lesions, so this does not rule one out."
UNVERIFIED_IN_BRIEF = "Unverified machine output, for research use"
GENERATED = "Generated images, not a patient."

# The UCUM units that people would not read as they are, with their spacing.
_UNITS = {"": "", "1": "", "%": "%", "a": " years", "mo": " months", "10*9/L": " x 10^9/L"}
_UNFINISHED = {
    Status.NEEDS_REVIEW: "Needs review: a person has to look before there is a result",
    Status.SKIPPED: "Skipped: this study was not analysed",
    Status.FAILED: "Failed: this study could not be analysed",
}


class Section(NamedTuple):
    title: str
    lines: list[str]


def evidence(level: Evidence) -> str:
    return f"{level.value} ({level.meaning})"


def counted_lesions(result: Result) -> list[Lesion]:
    return [lesion for lesion in result.lesions if not lesion.doubtful]


def headline(result: Prediction) -> str:
    """What a report opens with. Takes a whole Result, or the Prediction for a row of clinical data."""
    if isinstance(result, Result) and result.status is not Status.DONE:
        return _UNFINISHED[result.status]
    if result.recommendation:
        choice = codes.CHOICES[result.recommendation.choice].meaning
        return choice if result.hcc_recorded else f"{IF_HCC}: {_within_sentence(choice)}"
    if isinstance(result, Result) and result.liver_volume_ml is not None and not counted_lesions(result):
        return "Only doubtful lesions found" if result.lesions else NO_LESION
    if result.survival and not result.hcc_recorded:
        return f"{IF_HCC}: survival estimates, with no recommendation"
    return "No recommendation"


def explanation(result: Prediction) -> list[str]:
    """The sentences under the headline."""
    lines = []
    if isinstance(result, Result):
        lines += [result.reason] if result.reason else []
        if result.mask_source == "model" and result.status is Status.DONE and not counted_lesions(result):
            lines.append(NO_LESION_CAVEAT)
    if result.recommendation:
        lines.append(result.recommendation.grounds)
    elif not lines:
        lines = [item.reason for item in result.withheld if "recommendation" in item.what.lower()]
    return [sentence(line) for line in lines if line.strip()]


def opening(result: Prediction) -> str:
    """The headline and its explanation as one paragraph."""
    return " ".join([sentence(headline(result)), *explanation(result)])


def sentence(text: str) -> str:
    """`text` with a capital and a full stop."""
    text = text.strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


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


def lesion_role(lesion: Lesion) -> codes.Code:
    if lesion.doubtful:
        return codes.DOUBTFUL_LESION
    return codes.INDEX_LESION if lesion.is_index else codes.FURTHER_LESION


def lesion_note(lesion: Lesion) -> str:
    return "not counted" if lesion.doubtful else "index lesion" if lesion.is_index else ""


def lesion(found: Lesion, hcc_recorded: bool) -> str:
    note = f" ({lesion_note(found)})" if lesion_note(found) else ""
    size = f"long axis {length(found.long_axis_mm)}, volume {volume(found.volume_ml)}"
    return f"{lesion_name(found, hcc_recorded)}: {size}{note}"


def criterion_basis(item: Criterion) -> str:
    parts = [codes.ANSWER_SOURCES[item.source].meaning, item.detail.rstrip(".")]
    return "; ".join(map(_within_sentence, filter(None, parts)))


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
    return f"{label} {_within_sentence(codes.OPERATIONS[estimate.operation].meaning)}"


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
    return f"{item.what[:1].upper()}{item.what[1:]}: {item.reason}"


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


def sections(result: Prediction) -> list[Section]:
    """Everything after the headline and its explanation. Empty sections are left out."""
    advice = result.recommendation
    grounds = [*map(criterion, advice.criteria), *recommendation_notes(advice)] if advice else []
    found = [
        Section("Liver and lesions", _measurements(result) if isinstance(result, Result) else []),
        Section("Recommendation", [*grounds, f"Evidence: {evidence(advice.evidence)}"] if advice else []),
        Section(
            "Survival", [*(f"{survival(e)} [{e.evidence}]" for e in result.survival), *survival_notes(result)]
        ),
    ]
    return [section for section in found if section.lines] + supporting_sections(result)


def supporting_sections(prediction: Prediction) -> list[Section]:
    """The sections after survival, which are plain lists in every kind of report."""
    found = [
        Section("Withheld", [withheld(item) for item in prediction.withheld]),
        Section("Further findings", [f"{finding(item)} [{item.evidence}]" for item in prediction.findings]),
        Section("Not checked", [unchecked("; ".join(prediction.unchecked))] if prediction.unchecked else []),
        Section("Inputs", [clinical_input(item) for item in prediction.inputs]),
        Section("Models", [model(use) for use in prediction.models]),
        Section("Evidence", [evidence(level) for level in _levels_used(prediction)]),
    ]
    return [section for section in found if section.lines]


def in_brief(result: Result) -> list[str]:
    """At most four lines, to be written over an image."""
    furthest = sorted(result.survival, key=lambda estimate: (estimate.endpoint, -estimate.months))
    return [headline(result), *map(survival, furthest[:2]), UNVERIFIED_IN_BRIEF]


def as_text(result: Prediction) -> str:
    """A whole Result, or a Prediction, as plain text. It names no patient."""
    blocks = ["\n".join([headline(result), *explanation(result)])]
    blocks += ["\n  ".join([section.title, *section.lines]) for section in sections(result)]
    generated = isinstance(result, Result) and result.source is not None and result.source.generated
    return "\n\n".join([*blocks, *([GENERATED] if generated else []), DISCLAIMER])


def _levels_used(prediction: Prediction) -> list[Evidence]:
    used = {item.evidence for item in prediction.survival} | {item.evidence for item in prediction.findings}
    used |= {use.evidence for use in prediction.models}
    return [level for level in Evidence if level in used]


def _measurements(result: Result) -> list[str]:
    if result.liver_volume_ml is None:
        return []
    lines = [f"Images: {source(result.source)}"] if result.source else []
    lines += [f"{label}: {value}" for label, value in liver_volumes(result)]
    return [*lines, *(lesion(found, result.hcc_recorded) for found in result.lesions), mask(result)]


def _unit(unit: str) -> str:
    return _UNITS.get(unit, f" {unit}")


def _within_sentence(text: str) -> str:
    """`text` without its capital, unless that belongs to an abbreviation."""
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]
