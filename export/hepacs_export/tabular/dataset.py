"""A cohort as arrays: the patients whom the models would be used for, read as a worker would read them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hepacs.clinical.variable import Span
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.result import Operation
from hepacs_export.cohorts.table import Participant
from hepacs_export.evaluation.bootstrap import Flags, Floats, Rows
from hepacs_export.evaluation.survival import FollowUp, Labels, event_by
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.scaling import Scaling
from hepacs_workers.stages.predict.table_model import Columns
from hepacs_workers.stages.predict.targets import DECISION, Endpoint, Horizon

LEAST_RECORDED = 0.8
LEAST_EVENTS = 15
"""Of each kind, for anything that is to be learnt."""
# A column in which fewer patients differ from the rest would only single those out.
_LEAST_DIFFERING = 5


@dataclass(frozen=True)
class Dataset:
    """Each value is a span from `low` to `high`, as `Scaling` takes them; an unknown one is infinite."""

    names: Sequence[str]
    low: Floats
    high: Floats
    follow_up: dict[str, FollowUp]
    operation: NDArray[np.str_]
    centre: NDArray[np.str_]
    extras: Mapping[str, Floats] = field(default_factory=dict)
    """Other values of each patient, which no model reads, such as a rival's score."""

    @classmethod
    def of(cls, patients: Sequence[Participant], names: Sequence[str]) -> "Dataset":
        shape = len(patients), len(names), 2
        spans = np.array([_spans(patient, names) for patient in patients]).reshape(shape)
        follow_up = {
            "OS": FollowUp.of([patient.outcome.overall for patient in patients]),
            "RFS": FollowUp.of([patient.outcome.recurrence_free for patient in patients]),
        }
        operation = np.array([patient.outcome.operation or "" for patient in patients], dtype=str)
        centre = np.array([patient.centre for patient in patients], dtype=str)
        return cls(names, spans[..., 0], spans[..., 1], follow_up, operation, centre)

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Rows | Flags) -> "Dataset":
        follow_up = {endpoint: times[rows] for endpoint, times in self.follow_up.items()}
        extras = {name: values[rows] for name, values in self.extras.items()}
        low, high = self.low[rows], self.high[rows]
        return Dataset(self.names, low, high, follow_up, self.operation[rows], self.centre[rows], extras)

    def with_columns(self, names: Sequence[str]) -> "Dataset":
        columns = [self.names.index(name) for name in names]
        return replace(self, names=names, low=self.low[:, columns], high=self.high[:, columns])

    @cached_property
    def scaling(self) -> Scaling:
        """Fitted to these patients alone."""
        return Scaling.fit(self.names, self.low, self.high)

    @cached_property
    def columns(self) -> Columns:
        return self.scaled_by(self.scaling)

    def scaled_by(self, scaling: Scaling) -> Columns:
        """The columns that `scaling` names, as a model reads them."""
        own = self if scaling.names == self.names else self.with_columns(scaling.names)
        return scaling.apply(own.low, own.high)

    @property
    def known(self) -> Flags:
        return np.isfinite(self.low)

    @cached_property
    def strata(self) -> NDArray[np.str_]:
        """Survival is learnt within a centre and an operation, so that neither hides or mimics an input."""
        return np.strings.add(self.centre, np.strings.add("/", self.operation))

    @cached_property
    def is_clinical(self) -> Flags:
        return np.array([name in VARIABLES for name in self.names], dtype=bool)

    def measurable(self, heads: Iterable[str], least: int) -> dict[str, Labels]:
        """The heads that have `least` patients of each class."""
        return {head: labels for head in heads if min((labels := self.labels(head)).counts) >= least}

    def labels(self, head: str) -> Labels:
        """What a head of the resection models is to predict."""
        if head == DECISION:
            return Labels(self.operation == "AR", (self.operation != "").astype(float))
        return self.event_by(*Horizon.of(head))

    def event_by(self, endpoint: Endpoint, months: int, operation: Operation = "any") -> Labels:
        """Who had the event by then. Patients who had the other operation have no weight."""
        follow_up = self.follow_up[endpoint]
        concerned = follow_up.known & ((self.operation == operation) | (operation == "any"))
        yes, weight = np.zeros(len(self), dtype=bool), np.zeros(len(self))
        # Each centre loses patients in its own way.
        for centre in np.unique(self.centre[concerned]):
            rows = concerned & (self.centre == centre)
            labels = event_by(follow_up[rows], months)
            yes[rows], weight[rows] = labels.yes, labels.weight
        # One that lost some and followed nobody so long would show only its events.
        reaching = np.isin(self.centre, self.centre[(weight > 0) & ~yes])
        losing = np.isin(self.centre, self.centre[concerned & (weight == 0)])
        return Labels(yes, weight * (reaching | ~losing) if reaching.any() else weight)


def informative(data: Dataset) -> Dataset:
    """With only the columns that are recorded for most patients, and vary."""

    def usable(values: Floats) -> bool:
        counts = np.unique(values[np.isfinite(values)], return_counts=True)[1]
        return counts.sum() >= LEAST_RECORDED * len(data) and counts.sum() - counts.max() >= _LEAST_DIFFERING

    return data.with_columns([name for name, own in zip(data.names, data.low.T, strict=True) if usable(own)])


def stratified_folds(strata: Sequence[NDArray], count: int) -> list[Flags]:
    """For each fold, who is held out. Like patients are dealt out in turn, so rare events are shared."""
    shuffled = np.random.default_rng(0).permutation(len(strata[0]))
    fold = np.argsort(np.lexsort([shuffled, *reversed(strata)])) % count
    return [fold == number for number in range(count)]


def _spans(patient: Participant, names: Sequence[str]) -> list[tuple[float, float]]:
    case = PatientInputs(patient.record)

    def span_of(name: str) -> Span | None:
        value = patient.features.get(name)
        return Span(value, value) if value is not None else patient.bands.get(name) or case.span(name)

    return [(span.low, span.high) if span else (-np.inf, np.inf) for span in map(span_of, names)]
