"""The images and the mask behind a stored result, for showing them."""

from sqlalchemy.orm import Session

from hepacs.domain.errors import InputError
from hepacs.domain.result import Result
from hepacs.imaging.dicom.instances import read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.volume import Segmentation
from hepacs.settings import Settings
from hepacs.store.received import in_role, paths_of, received
from hepacs.store.tables import Role, StoredResult
from hepacs_workers.scan import Scan, read_segmentation


def stored_scan(session: Session, stored: StoredResult, settings: Settings) -> Scan:
    stack, segmentation = stored_mask(session, stored, settings)
    return Scan(stack, load_volume(stack), segmentation)


def stored_mask(session: Session, stored: StoredResult, settings: Settings) -> tuple[Stack, Segmentation]:
    """With the stack that it lies on, whose pixels are not read."""
    result = Result.model_validate(stored.document)
    if result.source is None:
        raise InputError("No series was analysed for this result.")
    series, analysed = result.source.series_instance_uid, set(result.source.sop_instance_uids)
    images = in_role(received(session, stored.job), Role.IMAGE)
    own = [
        each for each in images if each.series_instance_uid == series and each.sop_instance_uid in analysed
    ]
    paths = paths_of(own, settings)
    stacks = find_stacks(read_instances(paths)[0])
    # One multi-frame object may hold several phases.
    part = next((verdict.part for verdict in result.series if verdict.chosen), "")
    stack = next((each for each in stacks if len(stacks) == 1 or each.part == part), None)
    if stack is None or len(paths) < len(analysed):
        raise InputError("The images were cleared at the end of their retention period.")
    segmentation = read_segmentation(settings.data_dir / stored.folder, stack.geometry)
    if segmentation is None:
        raise InputError("This result has no mask.")
    return stack, segmentation
