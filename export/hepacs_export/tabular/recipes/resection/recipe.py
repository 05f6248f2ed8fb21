"""What a site's resection models, the shipped ones and their recalibration share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepacs.domain.errors import InputError
from hepacs_export.cohorts.table import Participant
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.cox import fit_cox
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.bundling import BundleDraft, markdown_table
from hepacs_export.tabular.cohort_recipe import CohortRecipe, Details, not_resected
from hepacs_export.tabular.dataset import LEAST_EVENTS, LEAST_RECORDED, Dataset
from hepacs_export.tabular.onnx_export import export_vote
from hepacs_export.tabular.recipes.resection.architectures import EnsembleDesign, architecture_of
from hepacs_export.tabular.recipes.resection.fitting import RIDGE, Ensemble, Fitter, Variant
from hepacs_export.tabular.recipes.resection.operations import CRITERIA
from hepacs_export.tabular.training import Model, Predictions
from hepacs_workers.stages.predict.eligibility import check_eligibility
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import Head
from hepacs_workers.stages.predict.targets import (
    DECISION,
    FAMILY,
    Horizon,
    head_title,
    horizons_of,
    keep_in_order,
    target_of,
)

Ensembles = dict[str, dict[str, Ensemble]]
"""By the name of the variant, or of a comparator on it, and then by target."""
_PURPOSES = {
    "DeepDMLR": "The probability that the site's surgeons choose anatomical resection",
    "DeepSPLR": "Overall survival 3 years after resection",
    "DeepRPLR": "Survival without recurrence up to 3 years after resection",
}


class ResectionRecipe(CohortRecipe[Model]):
    """A prediction is named by its model and head, and has the event's probability with its interval."""

    name, excludes, checks_features = FAMILY, (), False

    @staticmethod
    def exclusion(patient: Participant) -> str | None:
        """The first reason why a worker would give no figure."""
        exclusions = check_eligibility(PatientInputs(patient.record)).exclusions
        return exclusions[0] if exclusions else not_resected(patient)

    @staticmethod
    def dataset(patients: Sequence[Participant], inputs: Sequence[str]) -> Dataset:
        criteria = Dataset.of(patients, CRITERIA)
        recorded = criteria.known.mean(axis=0) >= LEAST_RECORDED
        extras = {
            name: criteria.columns[:, at].astype(float) for at, name in enumerate(CRITERIA) if recorded[at]
        }
        extras["period"] = np.array([patient.period for patient in patients], dtype=float)
        return replace(Dataset.of(patients, inputs), extras=extras)

    @property
    def heads(self) -> list[str]:
        return list(self.plan["heads"])

    def make_plan(self, data: Dataset) -> Details:
        """The horizons that have enough events, and why each of the others is not written."""
        counts = {each.head: data.labels(each.head).counts for each in horizons_of("any")}
        short = [
            f"{head_title(head)}: {yes} with the event, {no} known to be free of it"
            for head, (yes, no) in counts.items()
            if min(yes, no) < LEAST_EVENTS
        ]
        return {"heads": [head for head, both in counts.items() if min(both) >= LEAST_EVENTS], "short": short}

    def require_heads(self, plan: Details) -> Details:
        """Raises InputError if the plan has no output, and names those that it lacks otherwise."""
        needs, short = f"Each output needs {LEAST_EVENTS} of each kind", plan["short"]
        if not plan["heads"]:
            most = max(min(self.data.labels(each.head).counts) for each in horizons_of("any"))
            advice = (
                "At these rates the first would take about "
                f"{-(-len(self.data) * LEAST_EVENTS // most)} patients."
                if most
                else "Check death, os_time, recurrence and rfs_time, or the dates that stand for them."
            )
            opening = f"Too few events among {len(self.data)} eligible patients. {needs}:"
            raise InputError("\n".join([opening, *(f"  {each}" for each in short), advice]))
        if (
            short
            and (text := f"Not trained, for too few patients. {needs}. {'. '.join(short)}.")
            not in self.warnings
        ):
            self.warnings.append(text)
        return plan

    def targets(self, data: Dataset) -> Mapping[str, Labels]:
        return {head: data.labels(head) for head in pooled(self.heads)}

    def outcomes(self, data: Dataset) -> list[Labels]:
        """The operation may well follow from the size alone."""
        return [labels for head, labels in self.targets(data).items() if head != DECISION]

    def cox_risks(self, inputs: Sequence[str], endpoint: str) -> Floats:
        """Each patient's log hazard by a ridge Cox model of `inputs`, from the fold that did not see them."""
        data, risks = self.data.with_columns(inputs), np.zeros(len(self.data))
        for rows in self.held_out:
            seen = data[~rows]
            fit = fit_cox(seen.columns, seen.follow_up[endpoint].in_steps(1), seen.centre, RIDGE)
            risks[rows] = data[rows].scaled_by(seen.scaling) @ fit.coefficients
        return risks


class EnsembleRecipe(ResectionRecipe[Ensembles]):
    variants: Sequence[Variant]
    comparators: Sequence[tuple[Variant, EnsembleDesign]] = ()

    @property
    def bundles(self) -> dict[str, tuple[Variant, str]]:
        """The variant and the target of each bundle, by its name."""
        return {
            f"{architecture_of(target).name.lower()}-{variant.name}": (variant, target)
            for variant in self.variants
            for target in map(target_of, self.heads)
        }

    def fit(self, rows: Flags) -> Ensembles:
        fitter, targets = Fitter(self.data[rows], self.heads), dict.fromkeys(map(target_of, self.heads))
        found = {
            v.name: {t: fitter.fit(t, v, architecture_of(t, v.public)) for t in targets}
            for v in self.variants
        }
        for variant, rival in self.comparators if any((rows != fold).all() for fold in self.held_out) else ():
            found[f"{variant.name} {rival.name}"] = {t: fitter.fit(t, variant, rival) for t in targets}
        return found

    def predict(self, model: Ensembles, rows: Flags) -> Predictions:
        return predictions_of(model, self.data[rows])

    def describe_model(self, model: Ensembles, report: Report) -> None:
        for variant, ensembles in model.items():
            rows = [
                (head_title(t), each.members_text, ", ".join(each.input_names))
                for t, each in ensembles.items()
            ]
            report.table(("Output", "Members, as the grid search chose them", "Inputs"), rows, variant)

    def draft(self, model: Ensembles, name: str, held_out: Predictions) -> BundleDraft:
        """A survival bundle carries the decision too, to tell whether like patients had each operation."""
        variant, target = self.bundles[name]
        ensembles = {t: model[variant.name][t] for t in (target, DECISION) if t in model[variant.name]}
        exports = {t: export_vote(e.members, e.columns(self.data), e.weights) for t, e in ensembles.items()}
        heads = {
            head: Head(inputs=each.input_names, calibration=each.calibrations[head], file=file)
            for file, each in ensembles.items()
            for head in self.heads
            if target_of(head) == file
        }
        graphs, own = {file: graph for file, (graph, _) in exports.items()}, ensembles[target]
        named = FAMILY, name, f"{own.architecture}: {_PURPOSES[own.architecture].lower()}", self.origin
        others: Details = {"preference": variant.preference, "overlap": ensembles.get(DECISION, own).overlap}
        if own.effect:
            others["details"] = {"hazard_ratio": own.effect.ratio.as_json(), "shared": not own.effect.shown}
        members = [(head_title(t), each.members_text) for t, each in ensembles.items()]
        return replace(
            BundleDraft.of_heads(*named, own.scaling, heads, graphs, **others),
            structure=["## Members of each vote", markdown_table(("Output", "Members"), members)],
            checked={"onnx_largest_gap": max(gap for _, gap in exports.values())},
        )


def pooled(heads: Sequence[str]) -> list[str]:
    """With one head for both operations in place of one for each."""
    return list(
        dict.fromkeys(h if h == DECISION else Horizon.of(h)._replace(operation="any").head for h in heads)
    )


def predictions_of(model: Ensembles, data: Dataset) -> Predictions:
    """A head for "any" operation has each patient's estimate for the one that they had."""
    found: Predictions = {}
    for name, ensembles in model.items():
        own = {head: risk for each in ensembles.values() for head, risk in each.predict(data).items()}
        # As a worker gives them, with RFS held at or below OS.
        for operation in ("AR", "NAR", "any"):
            if horizons := [each for each in horizons_of(operation) if each.head in own]:
                survival = keep_in_order(
                    horizons, 1 - np.array([own[each.head].ravel() for each in horizons])
                )
                own |= {
                    each.head: 1 - row.reshape(-1, 3) for each, row in zip(horizons, survival, strict=True)
                }
        for each in (Horizon.of(head) for head in own if head != DECISION):
            had = data.operation == each.operation
            own[each._replace(operation="any").head][had] = own[each.head][had]
        found |= {f"{name} {head}": values for head, values in own.items()}
    return found
