"""The images and the mask behind a stored result, for showing them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from hepacs.errors import InputError
from hepacs.result import Result
from hepacs.settings import Settings
from hepacs.store.tables import Instance, Role, Series, StoredResult
from hepacs_workers.dicom.instances import read_instances
from hepacs_workers.dicom.pixels import load_volume
from hepacs_workers.dicom.stacks import find_stacks
from hepacs_workers.queue.kept import RESULT_MASK, Kept
from hepacs_workers.scan import Scan


def stored_scan(session: Session, stored: StoredResult, settings: Settings) -> Scan:
    result = Result.model_validate(stored.document)
    if result.source is None:
        raise InputError("No series was analysed for this result.")
    query = (
        select(Instance.sop_instance_uid, Instance.path)
        .join(Series)
        .where(
            Series.study_id == stored.job.study_id,
            Series.series_instance_uid == result.source.series_instance_uid,
            Instance.role == Role.IMAGE,
            Instance.path.is_not(None),
        )
    )
    analysed = set(result.source.sop_instance_uids)
    paths = [settings.data_dir / str(path) for uid, path in session.execute(query) if uid in analysed]
    stacks = find_stacks(read_instances(paths)[0])
    # One multi-frame object may hold several phases.
    part = next((verdict.part for verdict in result.series if verdict.chosen), "")
    stack = next((each for each in stacks if len(stacks) == 1 or each.part == part), None)
    if stack is None or len(paths) < len(analysed):
        raise InputError("The images were cleared at the end of their retention period.")
    segmentation = Kept(settings.data_dir / stored.folder).segmentation(RESULT_MASK, stack.geometry)
    if segmentation is None:
        raise InputError("This result has no mask.")
    return Scan(stack, load_volume(stack), segmentation)
