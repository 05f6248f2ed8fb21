"""Running the further model families, which needs ONNX Runtime and SciPy."""

import importlib
import io
from pathlib import Path
from typing import Any

from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.scores import COMPUTED
from hepacs.domain.result import ClinicalInput, Prediction, Result
from hepacs.models.registry import Registry
from hepacs_service.console.imaging_process import Site
from hepacs_workers.stages.predict import families
from hepacs_workers.stages.predict.any_table import AnyTableModel, read_any_table
from hepacs_workers.stages.predict.patient_inputs import MASK, PatientInputs, ScanEvidence


def explain(
    site: Site, family: str, typed: list[ClinicalInput], result: Result | None
) -> tuple[Prediction, list[dict[str, Any]]]:
    """What was typed goes before what the result used."""
    recorded = [each for each in (result.inputs if result else []) if each.source not in (COMPUTED, MASK)]
    case = PatientInputs(
        ClinicalRecord().filled_with([*recorded, *typed]), ScanEvidence.of(result) if result else None
    )
    module = importlib.import_module(f"{families.__name__}.{family.replace('-', '_')}")
    prediction, charts = module.FAMILY.explain(case, Registry(site.settings.models_dir))
    return prediction.model_copy(update={"inputs": case.used_inputs()}), [each._asdict() for each in charts]


def headings(site: Site, table: Path) -> list[str]:
    return list(filter(None, read_any_table(table).headings))


def probabilities(site: Site, trained: Path, table: Path) -> dict[str, Any]:
    (bundle,) = Registry().resolve(str(trained))
    answers, text = AnyTableModel(bundle).answer(read_any_table(table)), io.StringIO(newline="")
    answers.write(text)
    rows = [{"row": row.number} | each for row, each in zip(answers.table.rows, answers.rows(), strict=True)]
    return {"question": answers.question, "rows": rows, "csv": text.getvalue()}
