"""Whether a study's images are all there. C-STORE never says, so the answer rests on evidence."""

from collections import defaultdict

from hepacs.domain.result import Status
from hepacs.imaging.dicom.stacks import Stack
from hepacs.settings import Intake
from hepacs.store.received import Received, in_role
from hepacs.store.tables import Role, TransferState
from hepacs_workers.analysis import Analysis


def silence_needed(analysis: Analysis, objects: list[Received], intake: Intake) -> float:
    """How many seconds must pass after the study's last image before `analysis` is final."""
    stacks = list(analysis.study.stacks.values()) if analysis.has_study else []
    images = _that_matter(stacks, in_role(objects, Role.IMAGE, Role.REFUSED))
    counts = {stack.count_is_met for stack in stacks}
    count_is_met = counts == {True}
    closed_in_good_order = False not in counts and _each_series_came_in_one_piece(images)
    is_cut = any(concern.kind == "cut_liver" for concern in analysis.concerns)
    if not count_is_met and (not closed_in_good_order or is_cut):
        return max(intake.patience_seconds, intake.quiet_seconds)
    if analysis.result.status is Status.DONE and all(image.arterial_only for image in images):
        return 0
    return intake.quiet_seconds


def broke_off(analysis: Analysis, objects: list[Received]) -> bool:
    """Whether the last word on the analysed series was an abort, with nothing to show it complete."""
    if not analysis.has_study or analysis.study.arterial.count_is_met:
        return False
    images = _that_matter([analysis.study.arterial], in_role(objects, Role.IMAGE))
    return max(images, key=lambda image: image.transfer_id).transfer_state is TransferState.BROKEN


def _that_matter(stacks: list[Stack], images: list[Received]) -> list[Received]:
    if not stacks:
        return images
    analysed = {frame.string("SOPInstanceUID") for stack in stacks for frame in stack.frames}
    return [image for image in images if image.sop_instance_uid in analysed]


def _each_series_came_in_one_piece(images: list[Received]) -> bool:
    # A sender that opens an association for each image closes them all in good order, which proves nothing.
    transfers = defaultdict(set)
    for image in images:
        transfers[image.series_instance_uid].add(image.transfer_id)
    are_released = all(image.transfer_state is TransferState.RELEASED for image in images)
    return are_released and all(len(each) == 1 for each in transfers.values())
