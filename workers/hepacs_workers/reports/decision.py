"""decision.dcm: the recommendation, its grounds, survival, and what they rest on."""

from collections.abc import Iterator, Sequence

from pydicom.dataset import Dataset

from hepacs import codes, wording
from hepacs.codes import Code
from hepacs.evidence import Evidence
from hepacs.result import Finding, Recommendation, Result
from hepacs_workers.dicom.stacks import Stack
from hepacs_workers.reports import concepts, content, kinds, tid1500
from hepacs_workers.reports.content import MODIFIER, PROPERTY
from hepacs_workers.reports.measurements import marked_size
from hepacs_workers.reports.segments import Segment


def decision_report(
    result: Result, stack: Stack, segments: Sequence[Segment], evidence: list[Dataset]
) -> Dataset:
    """The figures stand in one group about the index lesion, or about the liver where there is none."""
    subject = next((each for each in segments if each.lesion and each.lesion.is_index), segments[0])
    children = [
        content.code(concepts.FINDING_SITE, concepts.LIVER, MODIFIER),
        marked_size(subject, result, stack),
        *_figures(result),
        *(content.text(concepts.COMMENT, line) for line in wording.in_brief(result)),
    ]
    group = tid1500.group(subject, children, "1501")
    statements = _statements(result)
    return tid1500.measurement_report(kinds.DECISION, result, stack, evidence, [subject], [group], statements)


def _figures(result: Result) -> Iterator[Dataset]:
    advice = result.recommendation
    if advice and advice.probability_ar is not None:
        yield _probability(codes.PROBABILITY_AR, advice.probability_ar, None, advice.evidence)
    for estimate in result.survival:
        operation = content.code(codes.OPERATION, codes.OPERATIONS[estimate.operation], MODIFIER)
        name, interval = wording.survival_code(estimate), (estimate.lower, estimate.upper)
        yield _probability(name, estimate.probability, interval, estimate.evidence, operation)
    for finding in result.findings:
        if not isinstance(finding.value, str):
            yield _numeric_finding(finding, finding.value)


def _probability(
    name: Code, value: float, interval: tuple[float, float] | None, evidence: Evidence, *modifiers: Dataset
) -> Dataset:
    children = [*modifiers, _evidence(evidence)]
    if interval:
        ends = zip((codes.LOWER, codes.UPPER), interval, wording.rounded_interval(*interval), strict=True)
        children += [
            content.number(end, 100 * exact, concepts.PER_CENT, shown=shown, relationship=PROPERTY)
            for end, exact, shown in ends
        ]
    return content.number(
        name, 100 * value, concepts.PER_CENT, children, shown=wording.rounded_percent(value)
    )


def _numeric_finding(finding: Finding, value: float) -> Dataset:
    name = codes.of_finding(finding)
    interval = None if finding.lower is None or finding.upper is None else (finding.lower, finding.upper)
    if wording.is_probability(finding):
        return _probability(name, value, interval, finding.evidence)
    unit = concepts.NO_UNIT if finding.unit in ("", "1") else Code(finding.unit, finding.unit, "UCUM")
    ends = zip((codes.LOWER, codes.UPPER), interval or (), strict=False)
    bounds = [content.number(end, bound, unit, relationship=PROPERTY) for end, bound in ends]
    return content.number(name, value, unit, [_evidence(finding.evidence), *bounds])


def _statements(result: Result) -> Iterator[Dataset]:
    yield content.text(codes.SUMMARY, "\r\n".join([wording.headline(result), *wording.explanation(result)]))
    yield content.code(codes.STATUS, codes.STATUSES[result.status])
    yield content.code(codes.HCC_RECORDED, codes.ANSWERS["yes" if result.hcc_recorded else "no"])
    if result.recommendation:
        yield from _recommendation(result.recommendation)
    lines = {
        codes.SURVIVAL: [*map(wording.survival, result.survival), *wording.survival_notes(result)],
        codes.WITHHELD: [wording.withheld(item) for item in result.withheld],
        codes.UNCHECKED: result.unchecked,
        codes.INPUT: [wording.clinical_input(item) for item in result.inputs],
        codes.MASK: [wording.mask(result)],
        codes.MODEL: [wording.model(use) for use in result.models],
    }
    for finding in result.findings:
        if isinstance(finding.value, str):
            yield content.text(codes.of_finding(finding), f"{finding.value} [{finding.evidence}]")
    for name, texts in lines.items():
        yield from (content.text(name, line) for line in texts)


def _recommendation(advice: Recommendation) -> Iterator[Dataset]:
    yield content.code(
        codes.RECOMMENDATION, codes.CHOICES[advice.choice], children=[_evidence(advice.evidence)]
    )
    for criterion in advice.criteria:
        source = content.code(codes.ANSWERED_BY, codes.ANSWER_SOURCES[criterion.source], MODIFIER)
        yield content.code(codes.CRITERIA[criterion.name], codes.ANSWERS[criterion.answer], children=[source])
    yield from (content.text(codes.GROUNDS, wording.criterion(criterion)) for criterion in advice.criteria)
    yield from (content.text(codes.CONTRIBUTION, wording.contribution(item)) for item in advice.contributions)
    yield from (content.text(codes.WOULD_SETTLE, finding) for finding in advice.would_settle)


def _evidence(level: Evidence) -> Dataset:
    return content.code(codes.EVIDENCE, codes.EVIDENCE_LEVELS[level], MODIFIER)
