"""Survival after resection: DeepSPLR for overall survival and DeepRPLR for recurrence-free survival."""

import numpy as np

from hepacs.domain import codes
from hepacs.domain.evidence import Evidence, weakest
from hepacs.domain.result import ModelUse, Operation, SurvivalEstimate
from hepacs_workers.stages.predict.scaling import Floats
from hepacs_workers.stages.predict.selection import Chosen, Selector
from hepacs_workers.stages.predict.table_model import TableModel
from hepacs_workers.stages.predict.targets import DECISION, Horizon, keep_in_order


def estimate_survival(
    selector: Selector, models: list[TableModel]
) -> tuple[list[SurvivalEstimate], list[ModelUse]]:
    figures: dict[Horizon, Floats] = {}
    evidence: dict[Horizon, Evidence] = {}
    uses = []
    for endpoint in ("OS", "RFS"):
        what = codes.ENDPOINTS[endpoint].meaning.lower()
        answering = [model for model in models if any(h.endpoint == endpoint for h in _horizons(model))]
        if chosen := selector.choose(answering, what):
            uses.append(chosen.use)
            rare = _rare_operation(chosen)
            if rare:
                selector.withhold(f"{what} after {rare}", f"patients like this one almost never had {rare}")
            for horizon in _horizons(chosen.model):
                if horizon.operation != rare:
                    figures[horizon] = 1 - chosen.model.run(horizon.head, chosen.row)[0, [0, 2, 1]]
                    evidence[horizon] = chosen.use.evidence
    return _estimates(figures, evidence), uses


def _horizons(model: TableModel) -> list[Horizon]:
    return [Horizon.of(head) for head in model.settings.heads if head != DECISION]


def _rare_operation(chosen: Chosen) -> Operation | None:
    if chosen.model.settings.overlap is None:
        return None
    least, most = chosen.model.settings.overlap
    anatomical = chosen.model.run(DECISION, chosen.row)[0, 0]
    return "AR" if anatomical < least else "NAR" if anatomical > most else None


def _estimates(figures: dict[Horizon, Floats], evidence: dict[Horizon, Evidence]) -> list[SurvivalEstimate]:
    ordered = keep_in_order(list(figures), np.array(list(figures.values())))
    estimates = []
    for horizon, row in zip(figures, ordered, strict=True):
        caps = [other for other in figures if horizon.is_capped_by(other) and (row == figures[other]).any()]
        probability, lower, upper = row.round(3).tolist()
        estimates.append(
            SurvivalEstimate(
                **horizon._asdict(),
                probability=probability,
                lower=lower,
                upper=upper,
                evidence=weakest(*(evidence[source] for source in (horizon, *caps))),
            )
        )
    return estimates
