"""decision.dcm: the recommendation, its grounds, survival, and what they rest on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pydicom.uid import generate_uid

from hepacs.domain import codes
from hepacs.domain.codes import Code
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Finding, Result
from hepacs.imaging.dicom.encoding import Elements, Item
from hepacs.imaging.dicom.stacks import Stack
from hepacs.report import narrative, rounding, wording
from hepacs_workers.writers import concepts, content, kinds, tid1500
from hepacs_workers.writers.content import MODIFIER
from hepacs_workers.writers.measurements import marked_size
from hepacs_workers.writers.segments import Segment


def decision_report(result: Result, stack: Stack, segments: Sequence[Segment], evidence: Item) -> Elements:
    """The figures stand in one group about the index lesion, or about the liver where there is none."""
    subject = next((each for each in segments if each.lesion and each.lesion.is_index), segments[0])
    children = [
        content.code(concepts.FINDING_SITE, concepts.LIVER, MODIFIER),
        marked_size(subject, result, stack),
        *_figures(result),
        *(content.text(concepts.COMMENT, line) for line in narrative.in_brief(result)),
    ]
    # Tracked apart from the segment, as OHIF takes a tracking UID to name one drawing in the whole study.
    tracked = replace(subject, label=f"Decision, {subject.label}", tracking_uid=generate_uid(None))
    group = tid1500.group(tracked, children, "1501")
    statements = [*_coded_statements(result), *_sentences(result)]
    return tid1500.measurement_report(kinds.DECISION, result, stack, evidence, [subject], [group], statements)


def _figures(result: Result) -> Iterator[Item]:
    advice = result.recommendation
    if advice and advice.probability_ar is not None:
        yield from _probability(codes.PROBABILITY_AR, advice.probability_ar, None, advice.evidence)
    for estimate in result.survival:
        name, interval = wording.survival_code(estimate), (estimate.lower, estimate.upper)
        yield from _probability(name, estimate.probability, interval, estimate.evidence)
    for finding in result.findings:
        if not isinstance(finding.value, str):
            yield from _numeric_finding(finding, finding.value)


def _probability(
    name: Code, value: float, interval: tuple[float, float] | None, evidence: Evidence
) -> Iterator[Item]:
    figures = [(name, value, rounding.rounded_percent(value))]
    if interval:
        figures += zip(codes.interval_of(name), interval, rounding.rounded_interval(*interval), strict=True)
    for figure, exact, shown in figures:
        yield content.number(figure, 100 * exact, concepts.PER_CENT, [_evidence(evidence)], shown)


def _numeric_finding(finding: Finding, value: float) -> Iterator[Item]:
    name = codes.of_finding(finding)
    interval = None if finding.lower is None or finding.upper is None else (finding.lower, finding.upper)
    if wording.is_probability(finding):
        yield from _probability(name, value, interval, finding.evidence)
        return
    unit = concepts.NO_UNIT if finding.unit in ("", "1") else Code(finding.unit, finding.unit, "UCUM")
    for figure, exact in zip((name, *codes.interval_of(name)), (value, *(interval or ())), strict=False):
        yield content.number(figure, exact, unit, [_evidence(finding.evidence)])


def _coded_statements(result: Result) -> Iterator[Item]:
    yield content.code(codes.STATUS, codes.STATUSES[result.status])
    yield content.code(codes.HCC_RECORDED, codes.ANSWERS["yes" if result.hcc_recorded else "no"])
    if advice := result.recommendation:
        choice = codes.CHOICES[advice.choice]
        yield content.code(codes.RECOMMENDATION, choice, children=[_evidence(advice.evidence)])
        for criterion in advice.criteria:
            source = content.code(codes.ANSWERED_BY, codes.ANSWER_SOURCES[criterion.source], MODIFIER)
            yield content.code(
                codes.CRITERIA[criterion.name], codes.ANSWERS[criterion.answer], children=[source]
            )


def _sentences(result: Result) -> Iterator[Item]:
    advice = result.recommendation
    lines: dict[Code, Iterable[str]] = {
        codes.SUMMARY: [narrative.opening(result)],
        codes.GROUNDS: map(wording.criterion, advice.criteria if advice else []),
        codes.CONTRIBUTION: map(wording.contribution, advice.contributions if advice else []),
        codes.WOULD_SETTLE: advice.would_settle if advice else [],
        codes.SURVIVAL: [*map(wording.survival, result.survival), *wording.survival_notes(result)],
        **{
            codes.of_finding(finding): [f"{finding.value} [{finding.evidence}]"]
            for finding in result.findings
            if isinstance(finding.value, str)
        },
        codes.WITHHELD: map(wording.withheld, result.withheld),
        codes.UNCHECKED: map(wording.unchecked, result.unchecked),
        codes.INPUT: map(wording.clinical_input, result.inputs),
        codes.MASK: [wording.mask(result)],
        codes.MODEL: map(wording.model, result.models),
    }
    return (content.text(name, line) for name, texts in lines.items() for line in texts)


def _evidence(level: Evidence) -> Item:
    return content.code(codes.EVIDENCE, codes.EVIDENCE_LEVELS[level], MODIFIER)
