"""A whole result told in order: its headline, the explanation, and then section by section."""

from typing import NamedTuple

from hepacs.domain import codes
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import DISCLAIMER, Prediction, Recommendation, Result, Status
from hepacs.report import wording
from hepacs.report.wording import counted_lesions

UNVERIFIED_IN_BRIEF = "Unverified machine output, for research use"

_UNFINISHED = {
    Status.NEEDS_REVIEW: "Needs review: a person has to look before there is a result",
    Status.SKIPPED: "Skipped: this study was not analysed",
    Status.FAILED: "Failed: this study could not be analysed",
}


class Section(NamedTuple):
    title: str
    lines: list[str]


def headline(result: Prediction) -> str:
    """What a report opens with. Takes a whole Result, or the Prediction for a row of clinical data."""
    if isinstance(result, Result) and result.status is not Status.DONE:
        return _UNFINISHED[result.status]
    if result.recommendation:
        choice = codes.CHOICES[result.recommendation.choice].meaning
        return choice if result.hcc_recorded else f"{wording.IF_HCC}: {wording.within_sentence(choice)}"
    if isinstance(result, Result) and result.liver_volume_ml is not None and not counted_lesions(result):
        return "Only doubtful lesions found" if result.lesions else wording.NO_LESION
    if result.survival and not result.hcc_recorded:
        return f"{wording.IF_HCC}: survival estimates, with no recommendation"
    return "No recommendation"


def explanation(result: Prediction) -> list[str]:
    """The sentences under the headline."""
    lines = []
    if isinstance(result, Result):
        lines += [result.reason] if result.reason else []
        if result.mask_source == "model" and result.status is Status.DONE and not counted_lesions(result):
            lines.append(wording.NO_LESION_CAVEAT)
    if result.recommendation:
        lines.append(result.recommendation.grounds)
    elif not lines:
        lines = [item.reason for item in result.withheld if "recommendation" in item.what.lower()]
    return [wording.sentence(line) for line in lines if line.strip()]


def opening(result: Prediction) -> str:
    """The headline and its explanation as one paragraph."""
    return " ".join([wording.sentence(headline(result)), *explanation(result)])


def supporting_sections(prediction: Prediction) -> list[Section]:
    """The sections after survival, which are plain lists in every kind of report."""
    unchecked = "; ".join(prediction.unchecked)
    lines = {
        "Withheld": [wording.withheld(item) for item in prediction.withheld],
        "Further findings": [f"{wording.finding(item)} [{item.evidence}]" for item in prediction.findings],
        "Not checked": [wording.unchecked(unchecked)] if unchecked else [],
        "Inputs": [wording.clinical_input(item) for item in prediction.inputs],
        "Models": [wording.model(use) for use in prediction.models],
        "Evidence": [wording.evidence(level) for level in _levels_used(prediction)],
    }
    return _filled(lines)


def in_brief(result: Result) -> list[str]:
    """At most four lines, to be written over an image."""
    furthest = sorted(result.survival, key=lambda estimate: (estimate.endpoint, -estimate.months))
    return [headline(result), *map(wording.survival, furthest[:2]), UNVERIFIED_IN_BRIEF]


def as_text(result: Prediction) -> str:
    """A whole Result, or a Prediction, as plain text. It names no patient."""
    blocks = ["\n".join([headline(result), *explanation(result)])]
    sections = _main_sections(result) + supporting_sections(result)
    blocks += ["\n  ".join([section.title, *section.lines]) for section in sections]
    generated = isinstance(result, Result) and result.source is not None and result.source.generated
    return "\n\n".join([*blocks, *([wording.GENERATED] if generated else []), DISCLAIMER])


def _main_sections(result: Prediction) -> list[Section]:
    estimates = [f"{wording.survival(each)} [{each.evidence}]" for each in result.survival]
    lines = {
        "Liver and lesions": _measurements(result) if isinstance(result, Result) else [],
        "Recommendation": _grounds(result.recommendation) if result.recommendation else [],
        "Survival": [*estimates, *wording.survival_notes(result)],
    }
    return _filled(lines)


def _filled(sections: dict[str, list[str]]) -> list[Section]:
    return [Section(title, lines) for title, lines in sections.items() if lines]


def _grounds(advice: Recommendation) -> list[str]:
    criteria = map(wording.criterion, advice.criteria)
    return [
        *criteria,
        *wording.recommendation_notes(advice),
        f"Evidence: {wording.evidence(advice.evidence)}",
    ]


def _levels_used(prediction: Prediction) -> list[Evidence]:
    used = {item.evidence for item in prediction.survival} | {item.evidence for item in prediction.findings}
    used |= {use.evidence for use in prediction.models}
    return [level for level in Evidence if level in used]


def _measurements(result: Result) -> list[str]:
    if result.liver_volume_ml is None:
        return []
    lines = [f"Images: {wording.source(result.source)}"] if result.source else []
    lines += [f"{label}: {value}" for label, value in wording.liver_volumes(result)]
    lines += [wording.lesion(found, result.hcc_recorded) for found in result.lesions]
    return [*lines, wording.mask(result)]
