"""The surgeons' three criteria for anatomical resection, and the choice that follows from them."""

from hepacs.domain import codes
from hepacs.domain.evidence import Evidence, weakest
from hepacs.domain.result import Answer, Choice, Criterion, Recommendation
from hepacs_workers.stages.predict.patient_inputs import PatientInputs

_ANSWERS: dict[bool | None, Answer] = {True: "yes", False: "no", None: "unknown"}
_MARGIN_CM = 1


def recommend_by_criteria(case: PatientInputs) -> Recommendation:
    """Final on a reader's findings; until then provisional on the image's estimates, or indeterminate."""
    case.use("unclear_border", "capsule", "satellites", "expected_margin")
    criteria = [_border(case), _satellites(case), _margin(case)]
    border, satellites, _ = criteria
    met = [criterion for criterion in criteria if criterion.answer == "yes"]
    confirmed = [criterion for criterion in met if criterion.source == "reader"]
    unread = [criterion for criterion in criteria if criterion.source != "reader"]

    if confirmed:
        choice, grounds = Choice.AR, f"A reader found: {_listed(case, confirmed)}."
    elif not unread:
        choice, grounds = Choice.NAR, "A reader found none of the three criteria for anatomical resection."
    elif met:
        choice, grounds = Choice.PROVISIONAL_AR, f"The image suggests: {_listed(case, met)}."
    elif border.answer == satellites.answer == "no":
        choice = Choice.PROVISIONAL_NAR
        grounds = "No unclear border and no satellite foci were seen. A reader has yet to settle all three."
    else:
        unknown = [criterion for criterion in criteria if criterion.answer == "unknown"]
        choice = Choice.INDETERMINATE
        grounds = f"No criterion is known to be met. Unknown: {_listed(case, unknown)}."

    if confirmed or not unread:
        return Recommendation(choice=choice, evidence=Evidence.PUBLISHED, grounds=grounds, criteria=criteria)
    from_image = any(criterion.source == "image" for criterion in criteria)
    mask = [case.scan.mask_evidence] if case.scan and from_image else []
    return Recommendation(
        choice=choice,
        evidence=weakest(Evidence.UNVALIDATED, *mask),
        grounds=grounds,
        criteria=criteria,
        would_settle=[finding for criterion in unread for finding in _would_settle(case, criterion)],
    )


def _border(case: PatientInputs) -> Criterion:
    """Met only by an unclear border together with no capsule, so either finding alone can rule it out."""
    unclear, capsule = case.record.flag("unclear_border"), case.record.flag("capsule")
    if unclear is False or capsule:
        detail = "clear border" if unclear is False else "capsule present"
        return Criterion(name="unclear_border", answer="no", source="reader", detail=detail)
    if unclear:
        # The variable is the criterion itself unless a capsule is recorded against it.
        detail = "" if capsule is False else "unclear border; nobody has said whether there is a capsule"
        return Criterion(name="unclear_border", answer="yes", source="reader", detail=detail)
    return _estimate(case, Criterion(name="unclear_border", answer="unknown", source="none"))


def _satellites(case: PatientInputs) -> Criterion:
    found = case.record.flag("satellites")
    if found is None:
        return _estimate(case, Criterion(name="satellites", answer="unknown", source="none"))
    return Criterion(name="satellites", answer=_ANSWERS[found], source="reader")


def _margin(case: PatientInputs) -> Criterion:
    narrow = case.record.span("expected_margin").below(_MARGIN_CM)
    if narrow is None:
        return _estimate(case, Criterion(name="narrow_margin", answer="unknown", source="none"))
    return Criterion(name="narrow_margin", answer=_ANSWERS[narrow], source="reader")


def _estimate(case: PatientInputs, unknown: Criterion) -> Criterion:
    estimates = case.scan.measurements.criteria if case.scan else []
    return next((estimate for estimate in estimates if estimate.name == unknown.name), unknown)


def _would_settle(case: PatientInputs, criterion: Criterion) -> list[str]:
    if criterion.name == "unclear_border":
        capsule = [] if "capsule" in case.record.values else ["whether there is a capsule"]
        return ["whether the border is clear", *capsule]
    return ["whether there are satellite foci" if criterion.name == "satellites" else "the expected margin"]


def _listed(case: PatientInputs, criteria: list[Criterion]) -> str:
    is_capsule_known = "capsule" in case.record.values
    named = (codes.of_criterion(each, is_capsule_known=is_capsule_known) for each in criteria)
    return "; ".join(code.meaning.lower() for code in named)
