"""Making a stored result again from its images, recipe and models, and comparing the two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepacs.domain.errors import InputError
from hepacs.domain.result import Result, Status
from hepacs.models.bundle import Bundle
from hepacs.models.registry import Registry, shipped_bundles
from hepacs.settings import Settings
from hepacs.store import jobs
from hepacs.store.database import Database
from hepacs.store.received import in_role, paths_of, received
from hepacs.store.results import IMMATERIAL
from hepacs.store.tables import Job, Role, StoredResult
from hepacs_workers.jobs.run_record import RUN_RECORD, RunRecord
from hepacs_workers.jobs.stored_scan import stored_mask
from hepacs_workers.pipeline import Request, analyse
from hepacs_workers.stages.segment.settings import FAMILY as SEGMENTER
from hepacs_workers.tools import Tools


@dataclass(frozen=True)
class Difference:
    name: str
    stored: object
    again: object


@dataclass(frozen=True)
class Comparison:
    version: int
    made_by: str
    """The release of hepacs."""
    values: int
    differing_voxels: int
    differences: list[Difference]

    @property
    def is_same(self) -> bool:
        return not (self.differing_voxels or self.differences)


class _Earlier(Registry):
    """The bundles that were in use for a result, whichever are now."""

    def __init__(self, settings: Settings, recipe: RunRecord, result: Result) -> None:
        super().__init__(settings.models_dir)
        known = {bundle.label: bundle for bundle in self.known()}
        for model in result.models:
            if (label := f"{model.name}@{model.version}") not in known:
                raise InputError(
                    f"The result rests on {label}, which is not here. If that was shipped, "
                    f"run this with hepacs {result.software_version}."
                )
        labels = (f"{name}@{version}" for name, version in recipe.bundles.items())
        self._bundles = [known[label] for label in labels if label in known]
        # Even with a person's mask, some segmenter has to look at the series.
        self._bundles += [each for each in shipped_bundles() if each.manifest.family == SEGMENTER]
        used = {model.name for model in result.models if model.family == SEGMENTER}
        self._bundles.sort(key=lambda bundle: bundle.manifest.name not in used)

    def active(self, family: str | None = None) -> list[Bundle]:
        return [bundle for bundle in self._bundles if family in (None, bundle.manifest.family)]


def reproduce(settings: Settings, database: Database, job_id: int, version: int | None) -> Comparison:
    """Every stage runs anew, with nothing that was kept of it, and nothing is written."""
    with database.read() as session:
        stored = _report(jobs.get(session, job_id), version)
        result = Result.model_validate(stored.document)
        stack, segmentation = stored_mask(session, stored, settings)
        study = paths_of(in_role(received(session, stored.job), Role.IMAGE), settings)
        recipe = RunRecord.model_validate_json((settings.data_dir / stored.folder / RUN_RECORD).read_bytes())
    mask = settings.data_dir / recipe.mask if recipe.mask else None
    if mask and not mask.exists():
        raise InputError("The person's mask behind this result was dismissed, and has since been cleared.")
    worker = settings.worker.model_copy(update={"radiomics_engine": recipe.radiomics_engine})
    tools = Tools(settings.model_copy(update={"worker": worker}), shows_stages=True)
    tools.registry = _Earlier(settings, recipe, result)
    request = Request(
        list(dict.fromkeys(frame.instance.path for frame in stack.frames)),
        lambda *_: recipe.clinical,
        series=stack.series_uid,
        part=stack.part,
        mask=mask,
        index_point=recipe.index_point,
        study_files=study,
    )
    again = analyse(request, tools)
    before, after = (
        dict(_leaves("", each.model_dump(mode="json", exclude=IMMATERIAL))) for each in (result, again.result)
    )
    differences = [
        Difference(name, before.get(name), after.get(name))
        for name in before | after
        if not _agree(before.get(name), after.get(name))
    ]
    labels = again.scan.segmentation.mask.labels if again.scan else 0
    voxels = int(np.count_nonzero(segmentation.mask.labels != labels))
    return Comparison(result.version, result.software_version, len(before), voxels, differences)


def _report(job: Job, version: int | None) -> StoredResult:
    reports = {each.version: each for each in job.results if each.status == Status.DONE}
    if not reports:
        raise InputError(f"Job {job.id} has no report to reproduce.")
    if version is not None and version not in reports:
        raise InputError(f"Job {job.id} has no version {version}. Its latest is {max(reports)}.")
    return reports[version or max(reports)]


def _leaves(name: str, value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}.{key}" if name else str(key), each)
    else:
        yield name, value


def _agree(stored: object, again: object) -> bool:
    if isinstance(stored, float) and isinstance(again, float):
        return math.isclose(stored, again, rel_tol=1e-6, abs_tol=1e-9)
    return stored == again
