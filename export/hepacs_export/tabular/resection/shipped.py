"""The models that hepacs ships: trained on the public cohorts, and measured on each one left out in turn."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hepacs.models.bundle import Bundle
from hepacs_export.cohorts.public import RESECTION_COHORTS, read_public_cohorts
from hepacs_export.evaluation.bootstrap import Floats, Interval, Rows, bootstrap
from hepacs_export.evaluation.discrimination import concordance
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import survival_at
from hepacs_export.tabular.bundling import Provenance, refuse
from hepacs_export.tabular.card import Measured
from hepacs_export.tabular.dataset import Dataset, exclusion, sift
from hepacs_export.tabular.resection.baselines import banded_cox, continuous_cox
from hepacs_export.tabular.resection.bundling import bundle_name, head_title, write_bundle
from hepacs_export.tabular.resection.fitting import Variant
from hepacs_export.tabular.resection.validation import Plan, Predictions, train
from hepacs_workers.stages.predict.targets import Horizon, horizons_of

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


def train_shipped(folder: Path, out: Path, processes: int) -> list[Bundle]:
    """Writes a bundle for each variant and endpoint that is no worse than the baseline, and the report."""
    patients, left_out = sift(read_public_cohorts(folder, RESECTION_COHORTS), exclusion)
    data = Dataset.of(patients, VARIANTS[-1].fixed)
    horizons = horizons_of("any")
    plan = Plan([horizon.head for horizon in horizons], VARIANTS, shareable=True, processes=processes)
    trained = train(data, plan, [data.centre == cohort.name for cohort in RESECTION_COHORTS])
    provenance = Provenance.public(data, RESECTION_COHORTS, _LIMITS)

    report, bundles = Report("Survival after resection, from public cohorts"), []
    report.paragraph(_METHOD)
    report.table(("Left out of all training and testing", "Patients"), left_out.most_common())
    for endpoint in ("OS", "RFS"):
        own = [horizon for horizon in horizons if horizon.endpoint == endpoint]
        for variant in VARIANTS:
            ensembles = {horizon.head: trained.ensembles[variant.name][horizon.head] for horizon in own}
            measured = _measure(data, variant, own, trained.held_out[variant.name])
            report.heading(name := bundle_name(ensembles[own[0].head].architecture, variant))
            report.table(measured.header, measured.rows)
            if measured.figures["gain_over_baseline"]["value"] < 0:
                refuse(name, "its baseline", report)
            else:
                bundles.append(write_bundle(out, variant, ensembles, data, provenance, measured))
    report.write(out / "report.html")
    return bundles


def _measure(data: Dataset, variant: Variant, horizons: list[Horizon], held_out: Predictions) -> Measured:
    endpoint = horizons[0].endpoint
    follow_up = data.follow_up[endpoint]
    names = [cohort.name for cohort in RESECTION_COHORTS]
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
    return Measured(figures, _METHOD, _HEADER, table)


def _rate(data: Dataset, horizon: Horizon, held_out: Predictions, rows: Rows) -> tuple[Interval, Interval]:
    """The cohort's mean estimate with the mean ends of its intervals, and what was observed."""
    estimate, upper, lower = (1 - held_out[horizon.head][rows].mean(axis=0)).tolist()
    return Interval(estimate, lower, upper), survival_at(
        data.follow_up[horizon.endpoint][rows], horizon.months
    )
