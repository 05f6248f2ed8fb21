"""The features of one sequence, and of all that a model needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hepacs.domain.errors import InputError
from hepacs.domain.result import Features, Withheld
from hepacs.imaging.dicom.instances import read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import Stack, find_stacks
from hepacs_workers.radiomics import Engine, default_settings, extract_features
from hepacs_workers.scan import Scan
from hepacs_workers.stages.radiomics import REPEAT
from hepacs_workers.stages.radiomics.finding import find_sequences
from hepacs_workers.stages.radiomics.mask_transfer import Region, breathing_shift, carried, perturbed

if TYPE_CHECKING:
    from hepacs_workers.tools import Tools

_CLASSES = ("firstorder", "glcm", "glrlm")


def with_sequences(
    features: Features, scan: Scan, region: Region, files: Sequence[Path], tools: "Tools"
) -> tuple[Features, list[Withheld]]:
    """The arterial phase's usual features, joined by those of each sequence that `tools` wants."""
    stacks = find_sequences(find_stacks(read_instances(files)[0]), scan.stack)
    values, degenerate, withheld = dict(features.values), list(features.degenerate), []
    for sequence in tools.sequences(scan.volume.modality):
        if any(name.startswith(f"{sequence}-") for name in features.values):
            continue  # A preview brings those of the result along.
        try:
            found = tools.sequence_features(sequence, stacks.get(sequence), scan, region)
        except InputError as error:
            withheld.append(Withheld(what=f"radiomics of the {sequence} sequence", reason=str(error)))
        else:
            values |= found.values
            degenerate += found.degenerate
    return features.model_copy(update={"values": values, "degenerate": degenerate}), withheld


def sequence_features(
    sequence: str, stack: Stack | None, scan: Scan, region: Region, engine: Engine, repeat: bool
) -> Features:
    """With `repeat`, also on a perturbed mask. Raises InputError, with the cause, if there are none."""
    if stack is None:
        raise InputError("none was found among the study's images")
    volume, regions = scan.volume, {"": region}
    if repeat:
        regions[REPEAT] = perturbed(region, volume.geometry)
    if stack is not scan.stack:
        volume = load_volume(stack)
        shift = breathing_shift(scan.volume, region, volume)
        regions = {
            prefix: carried(own, scan.volume.geometry, shift, volume.geometry)
            for prefix, own in regions.items()
        }
    # The shape is the same in every sequence. All else follows the usual settings, which a bundle records.
    classes = {name: list[str]() for name in (("shape", *_CLASSES) if stack is scan.stack else _CLASSES)}
    settings = default_settings(volume.modality).model_copy(
        update={"imageType": {"Original": {}}, "featureClass": classes}
    )
    values, degenerate = dict[str, float | None](), []
    for prefix, own in regions.items():
        found = extract_features(volume, own, settings, engine)
        values |= {f"{prefix}{sequence}-{name}": value for name, value in found.values.items()}
        degenerate += [f"{prefix}{sequence}-{image_type}" for image_type in found.degenerate]
    return found.model_copy(update={"values": values, "degenerate": degenerate})
