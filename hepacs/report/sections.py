"""What the report says of each part of a result. A finding that is added here reaches every output."""

from collections.abc import Iterable, Sequence

from hepacs.domain import codes
from hepacs.domain.codes import Code
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Criterion, Finding, Lesion, Prediction, Result, SurvivalEstimate
from hepacs.report import rounding, wording
from hepacs.report.document import Entry, Part, Quantity, Section, Statement


def sections_of(result: Prediction) -> list[Section]:
    """In the order in which they are read."""
    measured = [_liver(result)] if isinstance(result, Result) and result.liver_volume_ml is not None else []
    return [*measured, _recommendation(result), _survival(result), *_small_print(result)]


def _liver(result: Result) -> Section:
    volumes = {
        codes.LIVER_VOLUME: result.liver_volume_ml,
        codes.TUMOUR_FREE_VOLUME: result.tumour_free_volume_ml,
    }
    known = {code: ml for code, ml in volumes.items() if ml is not None}
    entries = [_lesion(lesion, result) for lesion in wording.by_importance(result)]
    # With no lesion the two volumes are the same.
    entries += [
        Entry(code.meaning, [rounding.volume(ml)])
        for code, ml in known.items()
        if result.lesions or code == codes.LIVER_VOLUME
    ]
    statements = [Statement(code, _quantity(ml, "mL", 1)) for code, ml in known.items()]
    statements.append(Statement(codes.LESION_COUNT, _quantity(len(wording.counted_lesions(result)), "1")))
    if result.mask_evidence:
        statements.append(Statement(codes.EVIDENCE, codes.EVIDENCE_LEVELS[result.mask_evidence], "mask"))
    notes, columns = [wording.mask(result)], ("long axis", "volume")
    return Section(
        "liver", "Liver and lesions", entries, notes, columns, statements, Part.MEASUREMENTS, "half"
    )


def _lesion(lesion: Lesion, result: Result) -> Entry:
    role = codes.DOUBTFUL_LESION if lesion.doubtful else codes.OTHER_LESION
    values: dict[Code, Quantity | Code] = {
        codes.LESION_VOLUME: _quantity(lesion.volume_ml, "mL", 2),
        codes.LESION_LONG_AXIS: _quantity(lesion.long_axis_mm, "mm", 1),
    }
    features = result.radiomics.values if result.radiomics and lesion.is_index else {}
    for feature, (code, unit) in codes.SHAPE_FEATURES.items():
        if (value := features.get(feature)) is not None:
            values[code] = _quantity(value, unit)
    values[codes.LESION_ROLE] = codes.INDEX_LESION if lesion.is_index else role
    return Entry(
        wording.lesion_name(lesion, result.hcc_recorded),
        [rounding.length(lesion.long_axis_mm), rounding.volume(lesion.volume_ml)],
        wording.lesion_note(lesion),
        statements=[Statement(code, value, str(lesion.number)) for code, value in values.items()],
        subject=lesion,
    )


def _recommendation(result: Prediction) -> Section:
    statements = [Statement(codes.HCC_RECORDED, codes.ANSWERS["yes" if result.hcc_recorded else "no"])]
    entries, notes = [], []
    if advice := result.recommendation:
        entries = [_criterion(criterion) for criterion in advice.criteria]
        contributions = [wording.contribution(each) for each in advice.contributions]
        statements += [
            Statement(codes.RECOMMENDATION, codes.CHOICES[advice.choice], evidence=advice.evidence),
            Statement(codes.GROUNDS, advice.grounds),
            *_texts(codes.CONTRIBUTION, contributions),
            *_texts(codes.WOULD_SETTLE, advice.would_settle),
        ]
        if advice.probability_ar is not None:
            notes.append(f"{codes.PROBABILITY_AR.meaning}: {rounding.percent(advice.probability_ar)}")
            statements.append(_probability(codes.PROBABILITY_AR, advice.probability_ar, (), advice.evidence))
        lists = {"Moved most by": contributions, "Would settle it:": advice.would_settle}
        notes += [f"{opening} {'; '.join(items)}" for opening, items in lists.items() if items]
    title = "Criteria for anatomical resection"
    return Section("criteria", title, entries, notes, statements=statements, place="half")


def _criterion(criterion: Criterion) -> Entry:
    code, source = codes.CRITERIA[criterion.name], codes.ANSWER_SOURCES[criterion.source]
    basis = "; ".join(
        map(wording.within_sentence, filter(None, [source.meaning, criterion.detail.rstrip(".")]))
    )
    statements = [
        Statement(code, codes.ANSWERS[criterion.answer], answered_by=source),
        Statement(codes.GROUNDS, f"{code.meaning}: {criterion.answer} ({basis})", code.value),
    ]
    return Entry(code.meaning, [criterion.answer], basis, statements=statements)


def _survival(result: Prediction) -> Section:
    operations = {estimate.operation for estimate in result.survival}
    caveats = {
        f"{wording.IF_HCC} and is resected.": operations and not result.hcc_recorded,
        "One estimate stands for both operations.": "any" in operations,
        "Figures by operation describe patients who had it, not the effect of choosing it.": operations
        - {"any"},
        "Recurrence-free means alive without recurrence.": any(e.endpoint == "RFS" for e in result.survival),
    }
    notes = [caveat for caveat, applies in caveats.items() if applies]
    entries = [_estimate(estimate) for estimate in result.survival]
    texts = _texts(codes.SURVIVAL, [*(entry.text() for entry in entries), *notes])
    return Section("survival", "Survival after resection", entries, notes, (), texts, Part.SURVIVAL, "full")


def _estimate(estimate: SurvivalEstimate) -> Entry:
    code, ends = wording.survival_code(estimate), (estimate.lower, estimate.upper)
    statement = _probability(code, estimate.probability, ends, estimate.evidence)
    figure = rounding.percent(estimate.probability)
    return Entry(code.meaning, [figure], rounding.interval(*ends), estimate.evidence, [statement], estimate)


def _finding(finding: Finding) -> Entry:
    code, value, evidence = codes.of_finding(finding), finding.value, finding.evidence
    ends = () if finding.lower is None or finding.upper is None else (finding.lower, finding.upper)
    if isinstance(value, str):
        figure, spread, statement = value, "", Statement(code, value, evidence=evidence)
    elif ends and finding.unit == "1":  # a score or a ratio has that unit too, but never an interval
        figure, spread = rounding.percent(value), rounding.interval(*ends)
        statement = _probability(code, value, ends, evidence)
    else:
        figure, spread = (
            rounding.number(value) + wording.unit(finding.unit),
            " to ".join(map(rounding.number, ends)),
        )
        first, *interval = (_quantity(each, finding.unit or "1") for each in (value, *ends))
        statement = Statement(code, first, interval=interval, evidence=evidence)
    return Entry(finding.label, [figure], spread, evidence, [statement])


def _small_print(result: Prediction) -> list[Section]:
    withheld = [Entry(wording.capitalised(item.what), [item.reason]) for item in result.withheld]
    inputs = [
        Entry(each.label, [wording.input_value(each)], wording.input_origin(each)) for each in result.inputs
    ]
    models = [
        Entry(
            f"{use.name} {use.version}", note=(use.note or "").rstrip("."), evidence=use.evidence, subject=use
        )
        for use in result.models
    ]
    # On its own, a condition such as "no metastasis" would read as a finding.
    assumed = "Assumed, but not recorded"
    unchecked = [Entry(assumed, ["; ".join(result.unchecked)])] if result.unchecked else []
    conditions = _texts(codes.UNCHECKED, [f"{assumed}: {condition}" for condition in result.unchecked])
    rated = [*result.survival, *result.findings, *result.models, *filter(None, [result.recommendation])]
    used = {each.evidence for each in rated}  # type: ignore[attr-defined]
    return [
        _listing("withheld", "Withheld", withheld, codes.WITHHELD),
        Section("findings", "Other findings", [_finding(finding) for finding in result.findings]),
        Section("unchecked", "Not checked", unchecked, statements=conditions),
        _listing("inputs", "Inputs", inputs, codes.INPUT),
        _listing("models", "Models", models, codes.MODEL),
        Section(
            "evidence", "Evidence", [Entry(level, note=level.meaning) for level in Evidence if level in used]
        ),
    ]


def _listing(name: str, title: str, entries: Sequence[Entry], code: Code) -> Section:
    """A section whose lines are also its statements."""
    return Section(name, title, entries, statements=_texts(code, Section(name, title, entries).lines))


def _texts(code: Code, texts: Iterable[str]) -> list[Statement]:
    return [Statement(code, text, str(number)) for number, text in enumerate(texts, 1)]


def _quantity(value: float, unit: str, decimals: int = 6) -> Quantity:
    return Quantity(value, round(value, decimals), unit)


def _probability(code: Code, value: float, ends: Sequence[float], evidence: Evidence) -> Statement:
    rounded = rounding.rounded_interval(*ends) if ends else ()
    interval = [Quantity(100 * end, shown, "%") for end, shown in zip(ends, rounded, strict=True)]
    figure = Quantity(100 * value, rounding.rounded_percent(value), "%")
    return Statement(code, figure, code.value if ends else "", interval, evidence)
