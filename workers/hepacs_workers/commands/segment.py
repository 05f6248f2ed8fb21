"""Segment the liver and its tumours in one image."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from hepacs.cli.options import ConfigOption, writable
from hepacs.domain.errors import InputError, NeedsReview
from hepacs.domain.result import Modality
from hepacs.imaging.files import is_nifti, read_image, write_mask
from hepacs.models.registry import Registry
from hepacs.settings import load_settings
from hepacs_workers.stages.segment import check
from hepacs_workers.stages.segment.options import DeviceOption, ModelOption, find_segmenter
from hepacs_workers.stages.segment.segmenter import Segmenters
from hepacs_workers.stages.segment.settings import FAMILY

app = typer.Typer()


class ModalityChoice(StrEnum):
    CT = "CT"
    MR = "MR"


@app.command()
def segment(
    image: Annotated[
        Path, typer.Argument(exists=True, help="A NIfTI file, or a folder with one DICOM volume.")
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="MASK", dir_okay=False, callback=writable, help="NIfTI: 1 liver, 2 tumour."),
    ],
    modality: Annotated[
        ModalityChoice | None,
        typer.Option(case_sensitive=False, help="Default: from the header or the values."),
    ] = None,
    model: ModelOption = FAMILY,
    device: DeviceOption = "auto",
    config: ConfigOption = None,
) -> None:
    """Segment the liver and its tumours, and write the mask on the image's own grid.

    If the mask fails a check it is still written, for you to look at, and the exit status is 3.

    Example: hepacs segment arterial.nii.gz --modality MR --out mask.nii.gz
    """
    if not is_nifti(out):
        raise InputError(f"The mask is written as NIfTI, so {out.name} must end in .nii or .nii.gz.")
    if out.exists() and out.samefile(image):
        raise InputError("--out names the image itself, which would be lost.")
    volume = read_image(image, cast(Modality | None, modality and modality.value))
    in_use = Registry(load_settings(config).models_dir).active(FAMILY)
    segmentation = Segmenters(in_use, device).by(find_segmenter(model, config), volume)
    write_mask(segmentation.mask, out)

    voxel_ml = volume.geometry.voxel_ml
    inside = segmentation.lesion_map[segmentation.mask.labels > 0]
    print(f"Liver: {len(inside) * voxel_ml:,.0f} mL, confidence {segmentation.confidence:.2f}")
    for number, confidence in enumerate(segmentation.lesion_confidence, start=1):
        doubt = " (doubtful)" if number in segmentation.doubtful else ""
        volume_ml = (inside == number).sum() * voxel_ml
        print(f"Lesion {number}: {volume_ml:,.1f} mL, confidence {confidence:.2f}{doubt}")
    if not segmentation.lesion_confidence:
        print("No lesion was found, which does not rule one out.")
    if segmentation.model:
        print(f"Evidence on {volume.modality}: {segmentation.evidence}. {segmentation.model.note}")
    if concerns := check(volume, segmentation):
        raise NeedsReview(" ".join(["The mask needs review.", *(concern.reason for concern in concerns)]))
