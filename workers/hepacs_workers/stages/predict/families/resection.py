"""The choice of resection, and survival after it, for the patients whom the models describe."""

from hepacs.domain.codes import ALL_ADVICE
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Finding, Prediction, Withheld
from hepacs.models.registry import Registry
from hepacs_workers.stages.predict.decision import decide
from hepacs_workers.stages.predict.eligibility import check_eligibility, why_not_covered
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.selection import Selector
from hepacs_workers.stages.predict.survival import estimate_survival
from hepacs_workers.stages.predict.targets import FAMILY


def contribute(case: PatientInputs, registry: Registry) -> Prediction:
    if reason := why_not_covered(case):
        return Prediction(withheld=[Withheld(what=ALL_ADVICE, reason=reason)])
    selector = Selector(case)
    models = selector.models(registry.active(FAMILY))
    decision = decide(selector, models)
    survival, survival_models = estimate_survival(selector, models)
    return Prediction(
        recommendation=decision.recommendation,
        survival=survival,
        findings=decision.findings + _published_risk(case),
        withheld=selector.withheld,
        unchecked=check_eligibility(case).unchecked,
        models=decision.models + survival_models,
    )


def _published_risk(case: PatientInputs) -> list[Finding]:
    """The French AFP model was made for transplants, and holds after resection too (Li, BJS Open 2025)."""
    high = case.record.span("afp_model").above(2)
    if high is None:
        return []
    case.use("afp_model")
    label = "Risk of recurrence by the French AFP model"
    evidence = case.evidence(Evidence.PUBLISHED, "afp_model")
    value = "high (over 2 points)" if high else "low (2 points or fewer)"
    return [Finding(family=FAMILY, name="afp_model_risk", label=label, value=value, evidence=evidence)]
