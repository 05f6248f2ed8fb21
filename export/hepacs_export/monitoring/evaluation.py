"""The whole of a live evaluation."""

from dataclasses import dataclass
from typing import Any

from hepacs.models.drift import ScannerDrift, drift_by_scanner
from hepacs.models.registry import Registry
from hepacs_export.cohorts.stored import StoredArchive
from hepacs_export.monitoring.agreement import Agreement, agreement
from hepacs_export.monitoring.issued import issued_results
from hepacs_export.monitoring.probabilities import Assessed, assess_decision, assess_survival


@dataclass(frozen=True)
class LiveEvaluation:
    patients: int
    generated: bool
    left_out: dict[str, int]
    survival: list[Assessed]
    decision: list[Assessed]
    agreement: Agreement
    drift: list[ScannerDrift]

    def as_json(self) -> dict[str, Any]:
        """Without any one patient's figures."""
        return vars(self) | {
            "survival": [each.assessment for each in self.survival],
            "decision": [each.assessment for each in self.decision],
        }


def evaluate_live(archive: StoredArchive, within_days: int) -> LiveEvaluation:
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
