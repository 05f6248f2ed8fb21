"""Reading a folder of DICOM series with the Segmentations that were drawn on them."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pydicom

from hepacs.cli.terminal import print_note
from hepacs.domain.errors import InputError
from hepacs.domain.identity import is_own_output
from hepacs.imaging.dicom.elements import items, string
from hepacs.imaging.dicom.instances import DicomInstance, files_in, read_instances, sop_class
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.seg import SEGMENTATION_CLASSES, stack_drawn_on
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs.imaging.files import read_mask
from hepacs.imaging.volume import LIVER, Mask, Volume
from hepacs.models.bundle import TrainingData
from hepacs_export.segmentation.cases import LabelledScan


def dicom_cases(folder: Path) -> list[LabelledScan]:
    """One case for each volume that has a SEG. Several SEGs of one volume are joined."""
    instances, _ = read_instances(files_in(folder))  # A damaged image spoils its stack, which then says so.
    stacks_of: dict[str, list[Stack]] = defaultdict(list)
    for stack in find_stacks(instances):
        stacks_of[stack.series_uid].append(stack)
    masks_of: dict[Stack, list[Path]] = defaultdict(list)
    for instance in instances:
        # Learning from its own masks would only teach the segmenter its mistakes.
        if sop_class(instance.header) in SEGMENTATION_CLASSES and not is_own_output(
            pydicom.dcmread(instance.path)
        ):
            masks_of[_stack_under(instance, stacks_of)].append(instance.path)
    source = TrainingData(name=folder.resolve().name, citation="", licence="not stated")
    cases = []
    for stack, masks in masks_of.items():
        name = f"{stack.series_uid} {stack.part}".strip()
        read = partial(_read, stack, masks)
        cases.append(LabelledScan(name, _patient_of(stack), source, read, generated=stack.source().generated))
    everyone = {_patient_of(stack) for stacks in stacks_of.values() for stack in stacks}
    if cases and (left_out := everyone - {case.patient for case in cases}):
        print_note(
            f"{len(left_out)} of the {len(everyone)} patients in {folder} have no SEG, and are left out."
        )
    return cases


def _patient_of(stack: Stack) -> str:
    return stack.middle.string("PatientID") or stack.middle.string("StudyInstanceUID")


def _stack_under(seg: DicomInstance, stacks_of: dict[str, list[Stack]]) -> Stack:
    series = {string(item, "SeriesInstanceUID") for item in items(seg.header, "ReferencedSeriesSequence")}
    stacks = [stack for uid in series for stack in stacks_of.get(uid, [])]
    if not stacks:
        raise InputError(f"The series on which {seg.path} was drawn is not in the folder.")
    try:
        return stack_drawn_on(seg.header, stacks)
    except InputError as error:
        raise InputError(f"{seg.path} cannot be used: {error}.") from error


def _read(stack: Stack, masks: list[Path]) -> tuple[Volume, Mask]:
    volume = load_volume(stack)
    labels = np.maximum.reduce([read_mask(path, volume.geometry).labels for path in masks])
    if not (labels == LIVER).any():
        raise InputError("its SEG has no liver. Training needs the liver outlined.")
    return volume, Mask(labels, volume.geometry)
