"""Making a bundle of a model that nnU-Net trained."""

import hashlib
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.sr.codedict import codes

from hepacs.domain.couinaud import NUMERALS
from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Modality
from hepacs.imaging.segment_labels import label_of_name
from hepacs.imaging.volume import TUMOUR
from hepacs.models.bundle import (
    SEGMENTER,
    Bundle,
    Manifest,
    Outlining,
    SegmenterRole,
    Structure,
    TrainingData,
)
from hepacs_export.nnunet.folder import FoldCheckpoint, TrainedModel, read_checkpoint
from hepacs_export.nnunet.graph import UNetPlan, to_onnx
from hepacs_export.segmentation.bundling import new_version
from hepacs_workers.stages.segment.engines import Device
from hepacs_workers.stages.segment.nnunet import NnUnet
from hepacs_workers.stages.segment.nnunet.settings import Interpolation, NnUnetSettings, Normalisation
from hepacs_workers.stages.segment.nnunet.sliding_window import starts

ROLES = (SegmenterRole.LESIONS, SegmenterRole.SEGMENTS, SegmenterRole.VEINS)
_SEGMENT = re.compile(r"(?:liver )?(?:couinaud |segment |seg |s)+ ?(?:([1-8])|(i{1,3}|iv|vi{0,3})) ?[ab]?")
_VEIN = re.compile(r"\b(veins?|vena|vessels?|portal|ivc)\b")
_USUAL_BOX_MM = (220, 220, 260)
"""Around an adult's liver, from head to feet, front to back and left to right."""


@dataclass(frozen=True)
class ImportOptions:
    """What the model's folder does not say, or is not to decide. None takes what it says."""

    name: str | None = None
    role: SegmenterRole | None = None
    modality: Modality | None = None
    orientation: str | None = None
    mirroring: bool = True
    crop_margin_mm: float | None = None
    output_names: Sequence[str] | None = None
    """Of the first outputs, in place of their names in dataset.json."""
    source: TrainingData | None = None


def write_bundle(model: TrainedModel, options: ImportOptions, folder: Path) -> Bundle:
    """Converts each fold into `folder`, which must be empty. Raises InputError for what cannot be run."""
    try:
        return _write_bundle(model, options, folder)
    except InputError as error:
        raise InputError(f"{model.folder} cannot be imported: {str(error).removesuffix('.')}.") from error
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(
            f"{model.folder} has plans or labels that are not nnU-Net v2's: {error!r}"
        ) from error


def _write_bundle(model: TrainedModel, options: ImportOptions, folder: Path) -> Bundle:
    names = model.outputs()
    if options.output_names:
        names = [*options.output_names, *("" for _ in names)][: len(names)]
    role, structures = _structures(names, options.role)
    digest = hashlib.sha256()
    for fold, path in model.checkpoints.items():
        checkpoint = read_checkpoint(path)
        configuration = model.configuration(checkpoint.configuration)
        settings = _settings(model, configuration, checkpoint, structures, options)
        graph, outputs = to_onnx(
            UNetPlan.of(configuration), checkpoint.weights, settings.patch, model.has_regions
        )
        if outputs != len(names):
            raise InputError(f"its network gives {outputs} structures, and dataset.json names {len(names)}")
        (folder / f"fold_{fold}.onnx").write_bytes(graph)
        digest.update(graph)
    dataset = str(model.plans["dataset_name"])
    source = options.source or TrainingData(
        name=dataset,
        citation=str(model.dataset.get("reference") or ""),
        licence=str(model.dataset.get("licence") or model.dataset.get("license") or "not stated"),
        patients=model.dataset.get("numTraining"),
    )
    unused = [name for name, each in zip(model.outputs(), structures, strict=True) if not each]
    manifest = Manifest(
        family=SEGMENTER,
        name=options.name or f"nnunet-{re.sub('[^a-z0-9]+', '-', dataset.lower()).strip('-')}",
        version="0",
        description=f"{role.capitalize()} by nnU-Net's {checkpoint.configuration} of {dataset}."
        + (f" Its labels {', '.join(unused)} are not used." if unused else ""),
        evidence=Evidence.UNVALIDATED,
        licence=source.licence,
        training_data=[source],
        outlining=Outlining(
            role=role,
            dimensions=3 if len(settings.patch) == 3 else 2,
            modalities=(options.modality or _modality(model, settings),),
            structures=tuple({each.label: each for each in structures if each}.values()),
        ),
        settings=settings.model_dump(mode="json"),
        libraries={"onnx": version("onnx")},
    )
    label = new_version(digest.digest() + manifest.model_dump_json().encode())
    return Bundle.seal(folder, manifest.model_copy(update={"version": label}))


def _settings(
    model: TrainedModel,
    configuration: Mapping[str, Any],
    checkpoint: FoldCheckpoint,
    structures: Sequence[Structure | None],
    options: ImportOptions,
) -> NnUnetSettings:
    schemes = configuration["normalization_schemes"]
    if len(schemes) > 1 or configuration.get("previous_stage"):
        raise InputError("it takes several images at once, as a cascade's last stage does; hepacs gives one")
    steps = [
        configuration[key]
        for key in ("preprocessor_name", "resampling_fn_data", "resampling_fn_probabilities")
    ]
    if unknown := set(steps) - {"DefaultPreprocessor", "resample_data_or_seg_to_shape"}:
        raise InputError(f"it is prepared by {unknown.pop()}, where hepacs knows only nnU-Net's default")
    intensities = model.plans["foreground_intensity_properties_per_channel"]["0"]
    is_reoriented = model.plans["image_reader_writer"].endswith("WithReorient")
    return NnUnetSettings(
        folds=tuple(f"fold_{fold}.onnx" for fold in model.checkpoints),
        orientation="RAS" if is_reoriented else options.orientation,
        transpose=model.plans["transpose_forward"],
        spacing=configuration["spacing"],
        patch=configuration["patch_size"],
        normalisation=Normalisation(
            scheme=schemes[0],
            within_body=configuration["use_mask_for_norm"][0],
            mean=intensities["mean"],
            deviation=intensities["std"],
            window=(intensities["percentile_00_5"], intensities["percentile_99_5"]),
        ),
        image_interpolation=_interpolation(configuration["resampling_fn_data_kwargs"]),
        logit_interpolation=_interpolation(configuration["resampling_fn_probabilities_kwargs"]),
        mirror_axes=checkpoint.mirror_axes if options.mirroring else (),
        crop_margin_mm=options.crop_margin_mm,
        has_regions=model.has_regions,
        labels=tuple(each.label if each else 0 for each in structures),
    )


def _interpolation(arguments: Mapping[str, Any]) -> Interpolation:
    return Interpolation(**{"order": 3} | {key: value for key, value in arguments.items() if key != "is_seg"})


def _modality(model: TrainedModel, settings: NnUnetSettings) -> Modality:
    channel = str(next(iter((model.dataset.get("channel_names") or model.dataset["modality"]).values())))
    if re.search(r"\b(mri?|t[12])", channel.lower().replace("_", " ")):
        return "MR"
    if settings.normalisation.scheme == "CTNormalization":
        return "CT"
    raise InputError(f"its channel {channel!r} does not say whether it takes CT or MR; give --modality")


def _structures(
    names: Sequence[str], role: SegmenterRole | None
) -> tuple[SegmenterRole, list[Structure | None]]:
    """The first role that these outputs can fill, and what each of them is in it."""
    words = [re.sub(r"[\W_]+", " ", name.lower()).strip() for name in names]
    for each in [role] if role else ROLES:
        if each is SegmenterRole.LESIONS:
            known = {structure.label: structure for structure in Outlining().structures}
            structures = [known.get(label_of_name(name) or 0) for name in names]
            fills_it = known[TUMOUR] in structures
        elif each is SegmenterRole.SEGMENTS:
            structures = [_segment(name) for name in words]
            fills_it = len({structure.label for structure in structures if structure}) == len(NUMERALS)
        else:
            structures = [
                Structure(label=label, name=name) if _VEIN.search(name) else None
                for label, name in enumerate(words, 1)
            ]
            fills_it = any(structures)
        if fills_it:
            return each, structures
    needed = role or "lesions, the eight Couinaud segments or veins"
    raise InputError(f"its labels ({', '.join(names)}) do not name {needed}")


def _segment(name: str) -> Structure | None:
    if not (match := _SEGMENT.fullmatch(name)):
        return None
    numeral = NUMERALS[int(match[1]) - 1] if match[1] else match[2].upper()
    code = getattr(codes.SCT, f"CouinaudHepaticSegment{numeral}")
    return Structure(label=NUMERALS.index(numeral) + 1, name=numeral, snomed=code.value)


def seconds_for_a_liver(bundle: Bundle, device: Device) -> float:
    """An estimate for this machine, from one window. Raises InputError if the network does not run."""
    model = NnUnet(bundle, device)
    settings = model.settings
    try:
        network, start = model.engine_of(settings.folds[0]), time.perf_counter()
        network(np.zeros((1, 1, *settings.patch), np.float32))
    except Exception as error:  # The runtimes' errors share no class of their own.
        raise InputError(f"Bundle {bundle.label} does not run: {error}") from error
    seconds = time.perf_counter() - start
    spacing = (2.5, *settings.spacing)[-3:]
    sizes = [
        round(_USUAL_BOX_MM[axis] / step) for axis, step in zip(settings.transpose, spacing, strict=True)
    ]
    counts = [
        size if side == 1 else len(starts(size, side))
        for size, side in zip(sizes, settings.window, strict=True)
    ]
    return seconds * math.prod(counts) * len(settings.folds) * 2 ** len(settings.mirror_axes)
