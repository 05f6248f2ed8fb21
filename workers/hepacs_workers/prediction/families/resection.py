"""The choice of resection, and survival after it, for the patients whom the models describe."""

from hepacs.registry import Registry
from hepacs.result import Prediction, Withheld
from hepacs_workers.prediction.case import Case
from hepacs_workers.prediction.decision import decide
from hepacs_workers.prediction.eligibility import check_eligibility
from hepacs_workers.prediction.selection import Selector
from hepacs_workers.prediction.survival import estimate_survival
from hepacs_workers.prediction.targets import FAMILY

_EVERYTHING = "recommendation and survival"


def contribute(case: Case, registry: Registry) -> Prediction:
    if case.scan and not case.scan.lesions:
        doubtful = "only doubtful lesions were found, and they count once a reader confirms them"
        reason = doubtful if case.scan.measurements.lesions else "no lesion found"
        return Prediction(withheld=[Withheld(what=_EVERYTHING, reason=reason)])

    eligibility = check_eligibility(case)
    if eligibility.exclusions:
        reason = "outside what the models cover: " + "; ".join(eligibility.exclusions)
        return Prediction(withheld=[Withheld(what=_EVERYTHING, reason=reason)])

    selector = Selector(case)
    models = selector.models(registry.active(FAMILY))
    decision = decide(selector, models)
    survival, survival_models = estimate_survival(selector, models)
    return Prediction(
        recommendation=decision.recommendation,
        survival=survival,
        findings=decision.findings,
        withheld=selector.withheld,
        unchecked=eligibility.unchecked,
        models=decision.models + survival_models,
    )
