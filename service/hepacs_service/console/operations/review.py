"""A reader's edit of a mask, and the result that their changes would give."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hepacs.clinical.record import ClinicalRecord
from hepacs.domain.errors import InputError
from hepacs.domain.prompt import PROMPTS, Point
from hepacs.domain.result import Result
from hepacs.imaging.files import write_mask
from hepacs.imaging.volume import LIVER, Mask
from hepacs.store.tables import StoredResult
from hepacs_service.console.decisions import MaskEdit
from hepacs_service.console.state import ConsoleState
from hepacs_workers.analysis import Analysis
from hepacs_workers.jobs.inputs import read_inputs
from hepacs_workers.jobs.stage_cache import StageCache
from hepacs_workers.jobs.stored_scan import stored_mask
from hepacs_workers.pipeline import STAGES, calls


def apply_edit(console: ConsoleState, result_id: int, edit: MaskEdit, mask_file: Path) -> Point | None:
    """Write the reader's mask, if they accepted one. Gives a point in the index lesion, if they chose one."""
    if edit.diameters:
        mask_file.write_bytes(PROMPTS.dump_json(list(edit.diameters)))
        return None
    with console.database.read() as session:
        stored = session.get_one(StoredResult, result_id)
        _, segmentation = stored_mask(session, stored, console.settings)
    mask = segmentation.mask
    if edit.accepted:
        if segmentation.doubtful - edit.confirmed - edit.rejected:
            # Up to release 0.2.0, a result in review listed no lesions.
            raise InputError("This version has doubtful lesions that it does not list. Retry the job first.")
        labels = mask.labels.copy()
        for number in edit.rejected:
            labels[segmentation.lesion_map == number] = LIVER
        write_mask(Mask(labels, mask.geometry), mask_file)
    if edit.index_lesion is None:
        return None
    # The centre itself may lie outside a curved lesion.
    voxels = np.argwhere(segmentation.lesion_map == edit.index_lesion)
    central = voxels[np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()]
    x, y, z, _ = (mask.geometry.affine @ (*central[::-1], 1)).tolist()
    return x, y, z


def preview(
    console: ConsoleState, result_id: int, record: ClinicalRecord, edit: MaskEdit, mask_file: Path
) -> Result:
    """By the very path that a worker takes. Nothing is stored."""
    with console.database.read() as session:
        stored = session.get_one(StoredResult, result_id)
        cache = StageCache.of_job(console.settings, stored.job_id, keeps_outlines=True)
        inputs = read_inputs(session, stored.job, console.settings, cache)
    if inputs.chosen is None or stored.document["source"] is None:
        raise InputError("No series is chosen for this scan, so there is no effect to show yet.")
    point = apply_edit(console, result_id, edit, mask_file) if edit else None
    request = replace(
        inputs.request,
        mask=mask_file if edit.mask_file else inputs.request.mask,
        index_point=point or inputs.request.index_point,
    )
    analysis = Analysis(request, record)
    for stage, call in calls(analysis, STAGES):
        setattr(analysis, stage.gives, cache.get(stage, call) or call())
    return analysis.result
