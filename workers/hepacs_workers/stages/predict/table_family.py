"""What the families share whose bundles add findings to a result, beside the choice of resection."""

from collections.abc import Callable
from dataclasses import dataclass

from hepacs.domain.result import Finding, Prediction, Withheld
from hepacs.models.registry import Registry
from hepacs.report import rounding
from hepacs_workers.stages.predict.calibration import probability_finding
from hepacs_workers.stages.predict.charts import Chart
from hepacs_workers.stages.predict.eligibility import why_not_covered
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.scaling import Floats
from hepacs_workers.stages.predict.selection import Chosen, Selector
from hepacs_workers.stages.predict.table_model import Columns, TableModel
from hepacs_workers.stages.predict.targets import never_rising


@dataclass(frozen=True)
class TableFamily:
    name: str
    what: str
    """Names its figures, should they be withheld."""
    note: str
    """How its figures are to be read."""
    findings: Callable[[PatientInputs, Chosen], list[Finding]]
    charts: Callable[[PatientInputs, Chosen], list[Chart]]
    objection: Callable[[PatientInputs], str | None] = lambda case: None
    """Why none of its models can answer for a patient."""
    without_prognosis: tuple[str, ...] = ()
    """The names of its findings that say nothing of how the patient will fare."""

    def contribute(self, case: PatientInputs, registry: Registry) -> Prediction:
        if not registry.active(self.name) or not _may_be_hcc(case):
            return Prediction()
        part, chosen = self._answer(case, registry)
        if not (chosen and (reason := why_not_covered(case))):
            return part
        # Whatever its own cohort held: a result that withholds survival must not give it by another name.
        allowed = [finding for finding in part.findings if finding.name in self.without_prognosis]
        withheld = Withheld(what=f"prognosis by the {self.name} model", reason=reason)
        return Prediction(
            findings=allowed, withheld=[*part.withheld, withheld], models=part.models if allowed else []
        )

    def explain(self, case: PatientInputs, registry: Registry) -> tuple[Prediction, list[Chart]]:
        """For somebody who asks this family in particular. No result holds it, so its own cohort decides."""
        if not _may_be_hcc(case):
            return Prediction(withheld=[Withheld(what=self.what, reason="no HCC, or no lesion found")]), []
        part, chosen = self._answer(case, registry)
        return part, self.charts(case, chosen) if chosen else []

    def finding(self, chosen: Chosen, name: str, label: str, value: str | Floats) -> Finding:
        """`value` is a statement, or a probability with the ends of its interval."""
        evidence = chosen.use.evidence
        if isinstance(value, str):
            return Finding(family=self.name, name=name, label=label, value=value, evidence=evidence)
        return probability_finding(self.name, name, label, value, evidence)

    def _answer(self, case: PatientInputs, registry: Registry) -> tuple[Prediction, Chosen | None]:
        if reason := self.objection(case):
            return Prediction(withheld=[Withheld(what=self.what, reason=reason)]), None
        selector = Selector(case)
        chosen = selector.choose(selector.models(registry.active(self.name)), self.what)
        if chosen is None:
            return Prediction(withheld=selector.withheld), None
        condition = None if case.record.flag("hcc") else "It holds only if this is HCC"
        note = ". ".join(filter(None, [self.note, condition, chosen.use.note]))
        use = chosen.use.model_copy(update={"note": note})
        part = Prediction(findings=self.findings(case, chosen), withheld=selector.withheld, models=[use])
        return part, chosen


def survival_curve(model: TableModel, heads: list[str], columns: Columns) -> Floats:
    """By time, row, and the estimate with its two ends. `heads` give the risk of death, earliest first."""
    return never_rising(1 - model.run_all(heads, columns)[..., [0, 2, 1]])


def span_of_time(months: int) -> str:
    """As in "3-year survival"."""
    return rounding.horizon(months).removesuffix("s").replace(" ", "-")


def _may_be_hcc(case: PatientInputs) -> bool:
    return case.record.flag("hcc") is not False and (case.scan is None or bool(case.scan.lesions))
