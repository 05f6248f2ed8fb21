"""From measurements and clinical data to a recommendation, survival estimates and other findings."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.result import Prediction
from hepacs.models.registry import Registry
from hepacs_workers.stages.predict import families
from hepacs_workers.stages.predict.operation import operation_for, with_choice
from hepacs_workers.stages.predict.patient_inputs import PatientInputs, ScanEvidence

__all__ = ["ScanEvidence", "predict"]


def predict(record: ClinicalRecord, registry: Registry, scan: ScanEvidence | None = None) -> Prediction:
    """What every model family can say of one patient, and why it says no more.

    Uses the registry's active models. Without a `scan` it goes by the clinical record alone. An input that is
    missing raises nothing: the figure that needs it is listed in `withheld`.
    """
    case = PatientInputs(record, scan)
    parts = [contribute(case, registry) for contribute in _families()]
    recommendation = next((part.recommendation for part in parts if part.recommendation), None)
    resections, referral = operation_for(case, recommendation)
    resections, unmeasured = with_choice(case, resections)
    return Prediction(
        hcc_recorded=record.flag("hcc") is True,
        recommendation=recommendation,
        referral=referral,
        resections=resections,
        survival=[estimate for part in parts for estimate in part.survival],
        findings=[finding for part in parts for finding in part.findings],
        withheld=[figure for part in parts for figure in part.withheld] + case.set_aside + unmeasured,
        unchecked=[condition for part in parts for condition in part.unchecked],
        inputs=case.used_inputs(),
        models=[model for part in parts for model in part.models],
    )


@cache
def _families() -> list[Callable[[PatientInputs, Registry], Prediction]]:
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    return [importlib.import_module(module.name).contribute for module in modules]
