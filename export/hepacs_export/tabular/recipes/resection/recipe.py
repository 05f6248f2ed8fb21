"""What a site's resection models and the shipped ones share: fitting, predicting and the bundles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepacs_export.cohorts.table import Participant
from hepacs_export.evaluation.bootstrap import Flags, Floats
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.tabular.bundling import BundleDraft, markdown_table
from hepacs_export.tabular.cohort_recipe import CohortRecipe, Details
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.onnx_export import export_vote
from hepacs_export.tabular.recipes.resection.architectures import Architecture, architecture_of
from hepacs_export.tabular.recipes.resection.fitting import Ensemble, Fitter, Variant
from hepacs_export.tabular.training import Predictions
from hepacs_workers.stages.predict.eligibility import check_eligibility
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import Head
from hepacs_workers.stages.predict.targets import DECISION, FAMILY, Horizon, head_title, keep_in_order

Ensembles = dict[str, dict[str, Ensemble]]
"""By the name of the variant, or of a comparator on it, and then by head."""
_PURPOSES = {
    "DeepDMLR": "The probability that the site's surgeons choose anatomical resection",
    "DeepSPLR": "Overall survival 3 years after resection",
    "DeepRPLR": "Survival without recurrence 1, 2 and 3 years after resection",
}


class ResectionRecipe(CohortRecipe[Ensembles]):
    """A prediction is named by its variant and head, and has the event's probability with its interval."""

    name, excludes, shareable = FAMILY, (), False
    heads: Sequence[str]
    variants: Sequence[Variant]
    comparators: Sequence[tuple[Variant, Architecture]] = ()

    @staticmethod
    def exclusion(patient: Participant) -> str | None:
        """The first reason why a worker would give no figure."""
        return next(iter(check_eligibility(PatientInputs(patient.record)).exclusions), None)

    def targets(self, data: Dataset) -> Mapping[str, Labels]:
        return {head: data.labels(head) for head in self.heads}

    def find_leaks(self) -> list[str]:
        return []

    @property
    def bundles(self) -> dict[str, tuple[Variant, list[str]]]:
        """The variant and the heads of each bundle, by its name."""
        found: dict[str, tuple[Variant, list[str]]] = {}
        for variant in self.variants:
            for head in self.heads:
                found.setdefault(f"{architecture_of(head).name.lower()}-{variant.name}", (variant, []))[
                    1
                ].append(head)
        return found

    def fit(self, rows: Flags) -> Ensembles:
        data = self.data[rows]
        fitters = {head: Fitter(data, [head]) for head in self.heads}
        found = {
            variant.name: {
                h: fitters[h].fit(h, variant, architecture_of(h, self.shareable)) for h in self.heads
            }
            for variant in self.variants
        }
        for variant, rival in () if rows.all() else self.comparators:
            found[f"{variant.name} {rival.name}"] = {
                head: fitters[head].fit(head, variant, rival) for head in self.heads
            }
        return found

    def predict(self, model: Ensembles, rows: Flags) -> Predictions:
        return predictions_of(model, self.data[rows])

    def describe_model(self, model: Ensembles, report: Report) -> None:
        for variant, ensembles in model.items():
            rows = [
                (head_title(h), each.members_text, ", ".join(each.input_names))
                for h, each in ensembles.items()
            ]
            report.table(("Output", "Members, as the grid search chose them", "Inputs"), rows, variant)

    def draft(self, model: Ensembles, name: str, held_out: Predictions) -> BundleDraft:
        """A survival bundle carries the decision too, to tell whether like patients had each operation."""
        variant, own = self.bundles[name]
        ensembles = {head: model[variant.name][head] for head in [*own, DECISION] if head in self.heads}
        exports = {
            head: export_vote(each.members, each.columns(self.data)) for head, each in ensembles.items()
        }
        heads = {
            h: Head(inputs=each.input_names, calibration=each.calibration) for h, each in ensembles.items()
        }
        graphs, first = {head: graph for head, (graph, _) in exports.items()}, ensembles[own[0]]
        named = FAMILY, name, f"{first.architecture}: {_PURPOSES[first.architecture].lower()}", self.origin
        others: Details = {"preference": variant.preference, "overlap": self.overlap(variant, held_out)}
        members = markdown_table(
            ("Output", "Members"), [(head_title(h), e.members_text) for h, e in ensembles.items()]
        )
        return replace(
            BundleDraft.of_heads(*named, first.scaling, heads, graphs, **others),
            structure=["## Members of each vote", members],
            checked={"onnx_largest_gap": max(gap for _, gap in exports.values())},
        )

    def overlap(self, variant: Variant, held_out: Predictions) -> tuple[float, float] | None:
        return None


def predictions_of(model: Ensembles, data: Dataset) -> Predictions:
    """As a worker gives them: RFS never rises with time, and never exceeds OS."""
    found: Predictions = {}
    for name, ensembles in model.items():
        own: dict[str, Floats] = {head: ensemble.predict(data) for head, ensemble in ensembles.items()}
        horizons = [Horizon.of(head) for head in own if head != DECISION]
        survival = keep_in_order(horizons, 1 - np.array([own[horizon.head].ravel() for horizon in horizons]))
        own |= {horizon.head: 1 - row.reshape(-1, 3) for horizon, row in zip(horizons, survival, strict=True)}
        found |= {f"{name} {head}": values for head, values in own.items()}
    return found
