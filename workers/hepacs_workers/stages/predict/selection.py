"""Choosing, among the bundles that answer one question, the best that a patient has the inputs for."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import ModelUse, Withheld
from hepacs.models.bundle import Bundle
from hepacs_workers.stages.predict.patient_inputs import PatientInputs
from hepacs_workers.stages.predict.table_model import Columns, TableModel, described

_NOT_USED = "models that were not used"


@dataclass(frozen=True)
class Chosen:
    model: TableModel
    row: Columns
    use: ModelUse


@dataclass
class Selector:
    """Chooses models for one patient, and keeps the reason for each that it could not use."""

    case: PatientInputs
    _reasons: dict[str, dict[str, None]] = field(default_factory=dict)

    def models(self, bundles: Iterable[Bundle]) -> list[TableModel]:
        """One bundle that cannot be understood does not stop the others."""
        opened = []
        for bundle in bundles:
            try:
                opened.append(TableModel.of(bundle))
            except InputError as error:
                self.withhold(_NOT_USED, str(error))
        return opened

    def choose(self, models: Iterable[TableModel], what: str) -> Chosen | None:
        """The site's models go before the shipped ones. `what` names the figure, should there be none."""
        lacking: list[str] = []
        fewest: list[str] = []
        for model in in_order_of_use(models):
            if refusal := model.refusal(self.case):
                self.withhold(_NOT_USED, refusal)
            elif missing := model.missing(self.case):
                lacking += missing
                fewest = min(fewest or missing, missing, key=len)
            elif self._loads(model):
                return self._read(model, what, lacking)
        if fewest:
            self.withhold(what, f"not known: {described(fewest)}")
        return None

    def withhold(self, what: str, reason: str) -> None:
        self._reasons.setdefault(reason, {})[what] = None

    @property
    def withheld(self) -> list[Withheld]:
        return [Withheld(what=", ".join(figures), reason=reason) for reason, figures in self._reasons.items()]

    def _loads(self, model: TableModel) -> bool:
        try:
            model.load()
        except InputError as error:
            self.withhold(_NOT_USED, str(error))
            return False
        return True

    def _read(self, model: TableModel, what: str, lacking: list[str]) -> Chosen | None:
        try:
            row = model.read(self.case)
        except InputError as error:
            # A smaller model would answer, but only by ignoring what makes this patient unusual.
            self.withhold(what, str(error))
            return None
        self.case.use(*model.inputs)
        for name, reason in self.case.record.unused.items():
            if name in lacking:
                self.withhold(f"{described([name])} on record", reason)
        note = f"A fuller model would need: {described(lacking)}" if lacking else None
        return Chosen(model, row, model.bundle.use(model.evidence(self.case), note))


def in_order_of_use(models: Iterable[TableModel]) -> list[TableModel]:
    """A site's own are told by their evidence, so a shipped bundle keeps its place when it is activated."""

    def rank(model: TableModel) -> tuple[bool, int]:
        return model.bundle.manifest.evidence is not Evidence.PUBLIC_DATA, model.settings.preference

    return sorted(models, key=rank, reverse=True)
