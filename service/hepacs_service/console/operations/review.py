"""A reader's edit of a mask, and the result that their changes would give."""

import datetime as dt
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from hepacs.clinical.header import with_header
from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.errors import InputError
from hepacs.domain.result import Features, Result
from hepacs.imaging.files import write_mask
from hepacs.imaging.volume import LIVER, Mask, Segmentation, Volume
from hepacs.settings import Settings
from hepacs.store.tables import StoredResult
from hepacs_service.console.decisions import MaskEdit
from hepacs_service.console.state import ConsoleState
from hepacs_workers.jobs.inputs import read_inputs
from hepacs_workers.jobs.stage_cache import RESULT_MASK, StageCache
from hepacs_workers.jobs.stored_scan import stored_mask
from hepacs_workers.pipeline import analyse
from hepacs_workers.tools import Tools

Point = tuple[float, float, float]


def apply_edit(console: ConsoleState, result_id: int, edit: MaskEdit, mask_file: Path) -> Point | None:
    """Write the reader's mask, if they accepted one. Gives a point in the index lesion, if they chose one."""
    with console.database.read() as session:
        _, segmentation = stored_mask(session, session.get_one(StoredResult, result_id), console.settings)
    mask = segmentation.mask
    if edit.accepted:
        labels = mask.labels.copy()
        for number in edit.rejected | (segmentation.doubtful - edit.confirmed):
            labels[segmentation.lesion_map == number] = LIVER
        write_mask(Mask(labels, mask.geometry), mask_file)
    if edit.index_lesion is None:
        return None
    # The centre itself may lie outside a curved lesion.
    voxels = np.argwhere(segmentation.lesion_map == edit.index_lesion)
    central = voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
    x, y, z, _ = (mask.geometry.affine @ (*central[::-1], 1)).tolist()
    return x, y, z


class _AsBefore(Tools):
    """The result's own mask, and its features while they still hold, so that a preview is quick."""

    def __init__(self, settings: Settings, folder: Path, features: Features | None) -> None:
        super().__init__(settings)
        self._cache, self._features = StageCache(folder), features

    def segment(self, volume: Volume) -> Segmentation:
        if segmentation := self._cache.segmentation(RESULT_MASK, volume.geometry):
            return segmentation
        raise InputError("This version has no outlines.")

    def features(self, volume: Volume, region: NDArray[np.bool_]) -> Features:
        return self._features or super().features(volume, region)


def preview(
    console: ConsoleState, result_id: int, record: ClinicalRecord, edit: MaskEdit, mask_file: Path
) -> Result:
    """By the very path that a worker takes. Nothing is stored."""
    with console.database.read() as session:
        stored = session.get_one(StoredResult, result_id)
        before, folder = Result.model_validate(stored.document), console.settings.data_dir / stored.folder
        inputs = read_inputs(session, stored.job, console.settings, console.database)
    if inputs.chosen is None or before.source is None:
        raise InputError("No series is chosen for this scan, so there is no effect to show yet.")

    def clinical(header: Dataset, _: dt.date | None) -> ClinicalRecord:
        return with_header(record, header)

    point = apply_edit(console, result_id, edit, mask_file) if edit else None
    request = replace(
        inputs.request,
        clinical=clinical,
        mask=mask_file if edit.accepted else inputs.request.mask,
        index_point=point or inputs.request.index_point,
    )
    same_index = not (point or edit.rejected or edit.confirmed)
    return analyse(
        request, _AsBefore(console.settings, folder, before.radiomics if same_index else None)
    ).result
