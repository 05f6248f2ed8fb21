"""The models that hepacs ships: trained on the public cohorts, and measured on each one left out in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hepacs_export.cohorts.table import Cohort
from hepacs_export.evaluation.bootstrap import Floats, Interval, Rows, bootstrap
from hepacs_export.evaluation.discrimination import concordance
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import survival_at
from hepacs_export.tabular.bundling import Figures
from hepacs_export.tabular.cohort_recipe import Details
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.baselines import banded_cox, continuous_cox
from hepacs_export.tabular.recipes.resection.fitting import Variant
from hepacs_export.tabular.recipes.resection.recipe import Ensembles, ResectionRecipe
from hepacs_export.tabular.training import Predictions
from hepacs_workers.stages.predict.targets import Horizon, head_title, horizons_of

_TUMOUR = ("tumour_size", "tumour_count")
VARIANTS = (
    Variant("tumour", 0, fixed=_TUMOUR),
    Variant("afp", 1, fixed=(*_TUMOUR, "afp")),
    Variant("afp-age-sex", 2, fixed=(*_TUMOUR, "afp", "age", "sex")),
    Variant("afp-age-sex-cirrhosis", 3, fixed=(*_TUMOUR, "afp", "age", "sex", "cirrhosis")),
)
_RESAMPLES = 500
_METHOD = (
    "Each cohort was left out in turn, and everything was fitted and chosen on the others. C is Harrell's, "
    "with 95% bootstrap intervals; pooled figures weigh cohorts by their events. The baseline is a ridge Cox "
    "model of the same variables, with size, number and AFP as yes or no, fitted to Gao, GSE14520 and asaur "
    "less the left-out one. Continuous Cox has the ensemble's own columns and patients. Where a cohort lacks "
    "an input, every model is given a typical value for it."
)
_HEADER = (
    "Left out",
    "Patients",
    "Events",
    "C",
    "Baseline",
    "Continuous Cox",
    "Predicted / observed survival",
)
_LIMITS = (
    "One estimate stands for anatomical and non-anatomical resection: no cohort records which was done.",
    "Every cohort is from Asia, and hepatitis B is the commonest cause. Nothing was measured elsewhere.",
    "Size and number may have come from the specimen, and never from a segmentation.",
    "Survival differs widely between cohorts. The intervals are for a new hospital, and so are wide.",
    "Patients known to have macrovascular invasion, metastasis, Child-Pugh B or C, more than three tumours "
    "or an age under 18 were left out, and get no figure.",
    "No patient's row is in these files: the SVM was fitted to means of five or more rows.",
)


class ShippedRecipe(ResectionRecipe):
    heads = tuple(horizon.head for horizon in horizons_of("any"))
    variants, limits, shareable = VARIANTS, _LIMITS, True

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        self.method, self.held_out = _METHOD, [self.data.centre == each.name for each in cohort.published]

    def candidates(self, features: Sequence[str]) -> Sequence[str]:
        return VARIANTS[-1].fixed

    def usable(self, offered: Dataset) -> Dataset:
        return offered

    def make_plan(self, data: Dataset) -> Details:
        return {}

    def measure(self, model: Ensembles, held_out: Predictions, report: Report) -> dict[str, Figures]:
        found = {}
        for name, (variant, heads) in self.bundles.items():
            own = {head: held_out[f"{variant.name} {head}"] for head in heads}
            found[name] = _measure(self.data, variant, [Horizon.of(head) for head in heads], own)
            report.table(found[name].header, found[name].rows, name)
        return found

    def unbeaten(self, figures: Figures) -> str | None:
        return "its baseline" if figures.performance["gain_over_baseline"]["value"] < 0 else None


def _measure(data: Dataset, variant: Variant, horizons: list[Horizon], held_out: Predictions) -> Figures:
    endpoint = horizons[0].endpoint
    follow_up = data.follow_up[endpoint]
    names = dict.fromkeys(data.centre.tolist())
    cohorts = {name: rows for name in names if (rows := follow_up.known & (data.centre == name)).any()}
    ours = np.mean([held_out[horizon.head][:, 0] for horizon in horizons], axis=0)
    baseline, rival = np.zeros((2, len(data)))
    for name in cohorts:
        left_out = data.centre == name
        baseline[left_out] = banded_cox(data, variant.fixed, endpoint, left_out)
        rival[left_out] = continuous_cox(data, variant.fixed, endpoint, left_out)

    def pooled(risk: Floats, rows: Rows) -> float:
        groups = [group for member in cohorts.values() if follow_up.event[group := rows[member[rows]]].any()]
        events = [follow_up.event[group].sum() for group in groups]
        return float(
            np.average([concordance(follow_up[group], risk[group]) for group in groups], weights=events)
        )

    def interval(statistic: Callable[[Rows], float], rows: Rows) -> Interval:
        return bootstrap(lambda drawn: statistic(rows[drawn]), len(rows), data.centre[rows], _RESAMPLES)

    figures: dict[str, Any] = {"left_out": {}}
    table = []
    everybody = np.flatnonzero(follow_up.known)
    tested = {name: np.flatnonzero(members) for name, members in cohorts.items()} | {"Pooled": everybody}
    for name, rows in tested.items():
        index = interval(lambda drawn: pooled(ours, drawn), rows)
        others, events = (pooled(baseline, rows), pooled(rival, rows)), int(follow_up.event[rows].sum())
        rates = {h.head: _rate(data, h, held_out, rows) for h in horizons if name in cohorts}
        figures["left_out"][name] = {
            "patients": len(rows),
            "events": events,
            "c_index": index.as_json(),
            "baseline_c_index": round(others[0], 4),
            "continuous_cox_c_index": round(others[1], 4),
            "survival": {
                head: {"predicted": predicted.as_json(), "observed": observed.as_json()}
                for head, (predicted, observed) in rates.items()
            },
        }
        shown = "; ".join(f"{head_title(h)} {said} / {seen.value:.2f}" for h, (said, seen) in rates.items())
        table.append(
            (name, str(len(rows)), str(events), f"{index:.3f}", *(f"{c:.3f}" for c in others), shown)
        )
    gain = interval(lambda drawn: pooled(ours, drawn) - pooled(baseline, drawn), everybody)
    rival_gain = interval(lambda drawn: pooled(ours, drawn) - pooled(rival, drawn), everybody)
    table.append(("Pooled gain in C", "", "", "", f"{gain:+.3f}", f"{rival_gain:+.3f}", ""))
    figures |= {"gain_over_baseline": gain.as_json(), "gain_over_continuous_cox": rival_gain.as_json()}
    return Figures(_HEADER, table, figures, beats_chance=index.lower > 0.5)


def _rate(data: Dataset, horizon: Horizon, held_out: Predictions, rows: Rows) -> tuple[Interval, Interval]:
    """The cohort's mean estimate with the mean ends of its intervals, and what was observed."""
    estimate, upper, lower = (1 - held_out[horizon.head][rows].mean(axis=0)).tolist()
    return Interval(estimate, lower, upper), survival_at(
        data.follow_up[horizon.endpoint][rows], horizon.months
    )
