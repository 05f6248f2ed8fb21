"""The models that hepacs ships: trained on the public cohorts, and measured on each one left out in turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepacs.clinical.scores.formulas import afp_model
from hepacs_export.cohorts.table import Cohort
from hepacs_export.evaluation.bootstrap import Flags, Floats, Interval
from hepacs_export.evaluation.cox import fit_cox
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import survival_at
from hepacs_export.tabular.bundling import Figures
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.fitting import ESTABLISHED, Ensemble, Variant, never_falls
from hepacs_export.tabular.recipes.resection.performance import c_index
from hepacs_export.tabular.recipes.resection.recipe import EnsembleRecipe, Ensembles
from hepacs_export.tabular.training import Predictions
from hepacs_workers.stages.predict.targets import Horizon, head_title, target_of

VARIANTS = (
    Variant("tumour", 0, fixed=ESTABLISHED[:2], public=True),
    Variant("afp", 1, fixed=ESTABLISHED, public=True),
)
_SLOPES = (0.8, 1.2)
_METHOD = (
    "Each cohort was left out in turn, and everything was fitted and chosen on the others. C is Harrell's, "
    "with 95% bootstrap intervals; pooled figures weigh cohorts by events. The calibration slope is the "
    "Cox coefficient of the predicted log hazard in the first 3 years. The Cox model is a ridge model of the "
    "same inputs and patients. Where a cohort gives a class or lacks an input, each model and the French AFP "
    "model's points take the mean of the patients whom that could mean."
)
_HEADER = (
    *("Left out", "Patients", "Events", "C", "Cox model", "Size alone", "AFP model", "Calibration slope"),
    "Predicted / observed survival",
)
_LIMITS = (
    "One estimate stands for anatomical and non-anatomical resection: no cohort records which was done.",
    "Every cohort is from Asia, and hepatitis B is the commonest cause. Nothing was measured elsewhere.",
    "Size and number may have come from the specimen, and never from a segmentation.",
    "Survival differs widely between cohorts. The intervals are for a new hospital, and so are wide.",
    "Patients known to have macrovascular invasion, metastasis, Child-Pugh B or C, more than three tumours "
    "or an age under 18 were left out, and get no figure.",
    "The effect of size comes from the three cohorts that give it as a number. Only one of them records "
    "recurrences, so for RFS the deaths in the other two help to shape it.",
    "No patient's row is in these files: the SVM was fitted to means of five or more rows.",
)


class ShippedRecipe(EnsembleRecipe):
    variants, limits = VARIANTS, _LIMITS

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        self.method, self.held_out = _METHOD, [self.data.centre == each.name for each in cohort.published]

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        return ESTABLISHED

    def usable(self, offered: Dataset) -> Dataset:
        return offered

    def measure(self, model: Ensembles, held_out: Predictions, report: Report) -> dict[str, Figures]:
        found = {}
        for name, (variant, endpoint) in self.bundles.items():
            own = {
                head: held_out[f"{variant.name} {head}"] for head in self.heads if target_of(head) == endpoint
            }
            found[name] = self._figures(model[variant.name][endpoint], endpoint, own)
            report.table(found[name].header, found[name].rows, name)
        return found

    def unbeaten(self, figures: Figures) -> str | None:
        """It need not beat the Cox model that is one of its members, but must not be shown to be worse."""
        if not figures.beats_chance:
            return "chance"
        return "the Cox model" if figures.gain and figures.gain.upper < 0 else None

    def _figures(self, ensemble: Ensemble, endpoint: str, held_out: Predictions) -> Figures:
        data, scaling = self.data, self.data.scaling
        follow_up, ours = data.follow_up[endpoint], np.log(-np.log1p(-held_out[f"{endpoint}-36-any"][:, 0]))
        values = np.sinh(data.columns * scaling.deviation + scaling.mean) * scaling.knee
        rivals = {
            "cox": self.cox_risks(ensemble.input_names, endpoint),
            "size": values[:, 0],
            # Rounded, so that an exact 3 cm is 3 again after its way through the scaling.
            "afp_model": np.array([afp_model(*row) for row in values.round(3).tolist()], dtype=float),
        }
        cohorts = {
            name: follow_up.known & (data.centre == name) for name in dict.fromkeys(data.centre.tolist())
        }
        table, by_cohort = [], dict[str, Any]()
        for name, rows in [
            *((n, rows) for n, rows in cohorts.items() if rows.any()),
            ("Pooled", follow_up.known),
        ]:
            own, centre = follow_up[rows], data.centre[rows]
            index = c_index(own, ours[rows], centre)
            others = {title: c_index(own, risk[rows], centre).value for title, risk in rivals.items()}
            fit = fit_cox(ours[rows, None], own.until(36), centre)
            slope = Interval(*(fit.coefficients[0] + 1.96 * fit.errors[0] * np.array([0, -1, 1])).tolist())
            rates = {head: self._rate(head, risk, rows) for head, risk in held_out.items() if name in cohorts}
            by_cohort[name] = {
                "patients": len(centre),
                "events": int(own.event.sum()),
                "c_index": index.as_json(),
                "calibration_slope": slope.as_json(),
                "survival": {
                    h: {"predicted": p.as_json(), "observed": o.as_json()} for h, (p, o) in rates.items()
                },
            } | {f"{title}_c_index": round(value, 4) for title, value in others.items()}
            shown = "; ".join(
                f"{head_title(h)} {said} / {seen.value:.2f}" for h, (said, seen) in rates.items()
            )
            cells = f"{index:.3f}", *(f"{value:.3f}" for value in others.values()), f"{slope}", shown
            table.append((name, str(len(centre)), str(own.event.sum()), *cells))
        gain = c_index(own, ours[rows], centre, less=rivals["cox"][rows])
        rises = never_falls(ensemble.members, ensemble.weights, ensemble.columns(data))
        fault = (
            "" if _SLOPES[0] <= slope.value <= _SLOPES[1] else f"Its calibration slope is {slope.value:.2f}."
        )
        fault = fault if rises else "Its risk falls somewhere as an input rises."
        return Figures(
            _HEADER, table, {"left_out": by_cohort}, index.lower > 0.5, "the Cox model, in C", gain, fault
        )

    def _rate(self, head: str, risk: Floats, rows: Flags) -> tuple[Interval, Interval]:
        """The cohort's mean estimate with the mean ends of its intervals, and what was observed."""
        (estimate, upper, lower), horizon = (1 - risk[rows].mean(axis=0)).tolist(), Horizon.of(head)
        return Interval(estimate, lower, upper), survival_at(
            self.data.follow_up[horizon.endpoint][rows], horizon.months
        )
