"""The choice of resection, and survival after it, for the patients whom the models describe."""

from hepacs.registry import Registry
from hepacs.result import Prediction, Withheld
from hepacs_workers.prediction.case import Case
from hepacs_workers.prediction.decision import decide
from hepacs_workers.prediction.eligibility import check_eligibility, why_not_covered
from hepacs_workers.prediction.selection import Selector
from hepacs_workers.prediction.survival import estimate_survival
from hepacs_workers.prediction.targets import FAMILY


def contribute(case: Case, registry: Registry) -> Prediction:
    if reason := why_not_covered(case):
        return Prediction(withheld=[Withheld(what="recommendation and survival", reason=reason)])
    selector = Selector(case)
    models = selector.models(registry.active(FAMILY))
    decision = decide(selector, models)
    survival, survival_models = estimate_survival(selector, models)
    return Prediction(
        recommendation=decision.recommendation,
        survival=survival,
        findings=decision.findings,
        withheld=selector.withheld,
        unchecked=check_eligibility(case).unchecked,
        models=decision.models + survival_models,
    )
