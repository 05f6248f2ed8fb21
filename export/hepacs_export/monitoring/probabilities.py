"""Calibration and discrimination of the probabilities that were issued."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepacs.domain.result import Prediction
from hepacs_export.evaluation.bootstrap import Floats, Interval, bootstrap
from hepacs_export.evaluation.calibration import RiskGroup, brier_score, calibration_curve, observed_rate
from hepacs_export.evaluation.discrimination import auc, concordance
from hepacs_export.evaluation.survival import FollowUp, Labels, event_by, survival_at
from hepacs_export.monitoring.issued import Issued
from hepacs_workers.stages.predict.targets import DECISION, horizons_of

LEAST_OF_EACH = 10
ALL_MODELS = "all"
_BUNDLES = {"OS": "deepsplr", "RFS": "deeprplr", DECISION: "deepdmlr"}
_RESAMPLES = 200


@dataclass(frozen=True)
class Measures:
    """Rates are of being alive, or free of recurrence, as the reports give them; or of having had AR."""

    predicted: float
    observed: Interval
    auc: Interval
    concordance: Interval | None
    brier_score: float
    brier_score_of_a_constant: float
    calibration: list[RiskGroup]


@dataclass(frozen=True)
class Assessment:
    output: str
    model: str
    patients: int
    without_follow_up: int
    events: int
    """For the decision, those who had AR."""
    event_free: int
    """Followed to the horizon without the event. The remaining patients are censored."""
    measures: Measures | None
    """None while there are too few of either."""


class Assessed(NamedTuple):
    assessment: Assessment
    labels: Labels
    probability: Floats


class _Said(NamedTuple):
    probability: float
    model: str
    patient: Issued


def assess_survival(patients: Sequence[Issued]) -> Iterator[Assessed]:
    """Where a result gave an estimate for each operation, only that for the one done can be checked."""
    for endpoint, months, _ in horizons_of("any"):
        said = [
            _Said(estimate.probability, _model(patient.said, endpoint), patient)
            for patient in patients
            for estimate in patient.said.survival
            if (estimate.endpoint, estimate.months) == (endpoint, months)
            and estimate.operation in ("any", patient.resection.outcome.operation)
        ]
        for model, group in _by_model(said):
            outcomes = [each.patient.resection.outcome for each in group]
            follow_up = FollowUp.of([o.overall if endpoint == "OS" else o.recurrence_free for o in outcomes])
            probability = np.array([each.probability for each in group])[follow_up.known]
            yield _survival(f"{months // 12}-year {endpoint}", model, follow_up, probability, months)


def assess_decision(patients: Sequence[Issued]) -> Iterator[Assessed]:
    said = [
        _Said(chance, _model(patient.said, DECISION), patient)
        for patient in patients
        if patient.resection.outcome.operation and (chance := _probability_of_ar(patient.said)) is not None
    ]
    for model, group in _by_model(said):
        labels = Labels.certain([each.patient.resection.outcome.operation == "AR" for each in group])
        probability = np.array([each.probability for each in group])
        enough = min(labels.counts) >= LEAST_OF_EACH
        measures = _measures(labels, probability, observed_rate(labels), None) if enough else None
        yield Assessed(Assessment("AR", model, len(group), 0, *labels.counts, measures), labels, probability)


def _survival(output: str, model: str, everyone: FollowUp, probability: Floats, months: int) -> Assessed:
    follow_up, measures = everyone[everyone.known], None
    events = event_by(follow_up, months)
    free = Labels(~events.yes, events.weight)
    if min(events.counts) >= LEAST_OF_EACH:
        ranking = bootstrap(
            lambda rows: concordance(follow_up[rows], -probability[rows]),
            len(probability),
            follow_up.event,
            _RESAMPLES,
        )
        measures = _measures(free, probability, survival_at(follow_up, months), ranking)
    unknown = int((~everyone.known).sum())
    assessment = Assessment(output, model, len(everyone.months), unknown, *events.counts, measures)
    return Assessed(assessment, free, probability)


def _measures(labels: Labels, probability: Floats, observed: Interval, ranking: Interval | None) -> Measures:
    return Measures(
        predicted=float(probability.mean()),
        observed=observed,
        auc=auc(labels, probability),
        concordance=ranking,
        brier_score=brier_score(labels, probability),
        brier_score_of_a_constant=brier_score(labels, np.full(len(probability), observed.value)),
        calibration=calibration_curve(labels, probability),
    )


def _by_model(said: Sequence[_Said]) -> list[tuple[str, Sequence[_Said]]]:
    """Each version by itself, after all together if there are several."""
    groups = defaultdict(list)
    for each in said:
        groups[each.model].append(each)
    together = [(ALL_MODELS, said)] if len(groups) > 1 else []
    return [*together, *sorted(groups.items())]


def _model(said: Prediction, question: str) -> str:
    used = (model for model in said.models if model.name.startswith(_BUNDLES[question]))
    return next((f"{model.name}@{model.version}" for model in used), "unnamed")


def _probability_of_ar(said: Prediction) -> float | None:
    """It is a finding where a reader had settled the choice."""
    second_opinion = next(
        (float(each.value) for each in said.findings if each.name == "probability_ar"), None
    )
    advice = said.recommendation
    return advice.probability_ar if advice and advice.probability_ar is not None else second_opinion
