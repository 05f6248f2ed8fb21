"""A site's models of its own tables, where every column of one is a clinical variable that is known."""

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Finding, Prediction, Withheld
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry
from hepacs.tables import Row, Table
from hepacs.tables.dates import SPREADSHEET_EPOCH
from hepacs_workers.stages.predict.any_table import FAMILY, AnyTableModel, Column
from hepacs_workers.stages.predict.calibration import probability_finding
from hepacs_workers.stages.predict.eligibility import why_not_covered
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import SIMULATED, described

_NOTE = "It holds for patients like those of its table, and is no diagnosis"


def contribute(case: PatientInputs, registry: Registry) -> Prediction:
    findings, models, withheld = [], [], []
    for bundle in registry.active(FAMILY):
        try:
            if finding := _finding(case, bundle):
                findings.append(finding)
                models.append(bundle.use(finding.evidence, _NOTE))
        except InputError as error:
            withheld.append(Withheld(what=bundle.manifest.name, reason=str(error)))
    return Prediction(findings=findings, models=models, withheld=withheld)


def _finding(case: PatientInputs, bundle: Bundle) -> Finding | None:
    model = AnyTableModel.of(bundle)
    columns = model.settings.columns
    variables = [column.variable for column in columns if column.variable]
    if len(variables) < len(columns):
        return None
    if bundle.manifest.evidence is Evidence.SIMULATED and not case.generated:
        raise InputError(SIMULATED)
    # Its label may well be death or recurrence, under any name.
    if reason := why_not_covered(case):
        raise InputError(reason)
    if missing := [name for name in variables if name not in case.record.values]:
        raise InputError(f"not known: {described(missing)}")
    row = Row(1, [_cell(column, case) for column in columns])
    table = Table("The record", [column.heading for column in columns], [row], ",", SPREADSHEET_EPOCH)
    answers = model.answer(table)
    case.use(*variables)
    if answers.doubts[0]:
        raise InputError(answers.doubts[0])
    label = f"Probability that {model.settings.question}"
    evidence = case.evidence(bundle.manifest.evidence, *variables)
    return probability_finding(FAMILY, bundle.manifest.name, label, answers.figures[0], evidence)


def _cell(column: Column, case: PatientInputs) -> str:
    """The patient's value as the training table would have written it."""
    known = case.record.values[column.variable or ""]
    if not column.cells:
        return f"{float(known.value) / column.factor:.10g}"
    if known.comparator or str(known.value) not in column.cells:
        raise InputError(f"{column.heading} has a value that training did not see")
    return column.cells[str(known.value)]
