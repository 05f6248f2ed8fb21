"""What a result was made from and does not say itself. It is kept so that the result can be made again."""

from pathlib import Path
from typing import Literal

from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.result import Status, Value
from hepacs_workers.pipeline import Analysis, Request
from hepacs_workers.tools import Tools

# No report, so it is hidden from the console's list of a result's files.
RUN_RECORD = ".recipe.json"


class RunRecord(Value):
    format_version: Literal[1] = 1
    mask: str | None
    """A person's, under data_dir."""
    index_point: tuple[float, float, float] | None
    clinical: ClinicalRecord
    bundles: dict[str, str]
    """The version of each that was in use, since even one that gave no figure may explain a withheld one."""
    radiomics_engine: Literal["hepacs", "pyradiomics"]


def save_run_record(analysis: Analysis, request: Request, tools: Tools, folder: Path) -> None:
    result = analysis.result
    if result.status is not Status.DONE or analysis.clinical is None:
        return
    in_use = {bundle.manifest.name: bundle.manifest.version for bundle in tools.registry.active()}
    recipe = RunRecord(
        mask=str(request.mask.relative_to(tools.settings.data_dir)) if request.mask else None,
        index_point=request.index_point,
        clinical=analysis.clinical,
        # A kept mask may be an earlier segmenter's.
        bundles=in_use | {model.name: model.version for model in result.models},
        radiomics_engine=tools.settings.worker.radiomics_engine,
    )
    (folder / RUN_RECORD).write_text(recipe.model_dump_json(), encoding="utf-8")
