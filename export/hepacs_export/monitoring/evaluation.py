"""A live evaluation: the issued probabilities, how often the surgeons did as recommended, and drift."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepacs.domain.result import Choice
from hepacs.models.drift import ScannerDrift, drift_by_scanner
from hepacs.models.registry import Registry
from hepacs_export.cohorts.stored import StoredArchive
from hepacs_export.evaluation.agreement import kappa
from hepacs_export.evaluation.bootstrap import Interval
from hepacs_export.evaluation.calibration import observed_rate
from hepacs_export.evaluation.survival import Labels
from hepacs_export.monitoring.issued import Issued, issued_results
from hepacs_export.monitoring.probabilities import Assessed, assess_decision, assess_survival

LEAST_PATIENTS = 20
_FOR_AR = (Choice.AR, Choice.PROVISIONAL_AR)
_GROUPS = {
    "all": (Choice.AR, Choice.NAR, Choice.PROVISIONAL_AR, Choice.PROVISIONAL_NAR),
    "final": (Choice.AR, Choice.NAR),
    "provisional": (Choice.PROVISIONAL_AR, Choice.PROVISIONAL_NAR),
}


@dataclass(frozen=True)
class GroupAgreement:
    """The figures are None while there are too few patients."""

    recommendations: str
    patients: int
    agreed: int
    share: Interval | None = None
    share_of_the_commoner_operation: float | None = None
    """What always recommending that one would have scored."""
    kappa: Interval | None = None


@dataclass(frozen=True)
class SurgeonAgreement:
    done: dict[str, dict[str, int]]
    """For each recommendation, the patients who then had AR and NAR."""
    sent_before_the_operation: int
    groups: list[GroupAgreement]


@dataclass(frozen=True)
class LiveEvaluation:
    patients: int
    generated: bool
    left_out: dict[str, int]
    survival: list[Assessed]
    decision: list[Assessed]
    agreement: SurgeonAgreement
    drift: list[ScannerDrift]

    def as_json(self) -> dict[str, Any]:
        """Without any one patient's figures."""
        return vars(self) | {
            "survival": [each.assessment for each in self.survival],
            "decision": [each.assessment for each in self.decision],
        }


def evaluate_live(archive: StoredArchive, within_days: int) -> LiveEvaluation:
    """Compare each resected patient's last result, of a scan `within_days` before, with what followed."""
    patients, omissions = issued_results(archive, within_days)
    return LiveEvaluation(
        patients=len(patients),
        generated=any(each.generated for each in patients),
        left_out=omissions.counts,
        survival=list(assess_survival(patients)),
        decision=list(assess_decision(patients)),
        agreement=agreement(patients),
        drift=drift_by_scanner(archive.session, Registry(archive.settings.models_dir)),
    )


def agreement(patients: Sequence[Issued]) -> SurgeonAgreement:
    compared = [
        (each.said.recommendation.choice, each.resection.outcome.operation, each.was_sent)
        for each in patients
        if each.said.recommendation and each.resection.outcome.operation
    ]
    counts = Counter((choice, operation) for choice, operation, _ in compared)
    done = {choice.value: {name: counts[choice, name] for name in ("AR", "NAR")} for choice in Choice}
    groups = []
    for name, choices in _GROUPS.items():
        pairs = [(choice in _FOR_AR, had == "AR") for choice, had, _ in compared if choice in choices]
        groups.append(_group(name, pairs))
    return SurgeonAgreement(done, sum(was_sent for *_, was_sent in compared), groups)


def _group(name: str, pairs: Sequence[tuple[bool, bool]]) -> GroupAgreement:
    advised, done = np.array(pairs, dtype=bool).reshape(-1, 2).T
    agreed = advised == done
    if len(pairs) < LEAST_PATIENTS:
        return GroupAgreement(name, len(pairs), int(agreed.sum()))
    share, commoner = observed_rate(Labels.certain(agreed)), float(max(done.mean(), 1 - done.mean()))
    return GroupAgreement(name, len(pairs), int(agreed.sum()), share, commoner, kappa(advised, done))
