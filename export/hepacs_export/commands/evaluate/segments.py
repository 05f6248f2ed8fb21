"""Measure a model of Couinaud segments against reference labels."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs.domain.errors import InputError
from hepacs.models.bundle import SegmenterRole
from hepacs_export.segmentation.options import (
    FolderOption,
    LabelsArgument,
    OptionalScansOption,
    RecordOption,
    SplitOption,
    SplitsOption,
    VeinsOption,
)
from hepacs_workers.stages.segment.options import DeviceOption, ModelOption, find_segmenter

app = typer.Typer()


@app.command()
def segments(
    labels: LabelsArgument,
    out: FolderOption,
    scans: OptionalScansOption = None,
    veins: VeinsOption = None,
    splits: SplitsOption = None,
    model: ModelOption = "segments",
    split: SplitOption = "val",
    record: RecordOption = None,
    device: DeviceOption = "auto",
    config: ConfigOption = None,
) -> None:
    """Measure a model of Couinaud segments on scans that it was not trained on, and write a report.

    Example: hepacs evaluate segments our_segments --model run/bundle --split test --out test
    """
    from hepacs_export.anatomy.cases import segment_cases
    from hepacs_export.anatomy.running import run_evaluation
    from hepacs_workers.stages.segment.nnunet import is_nnunet

    bundle = find_segmenter(model, config)
    if is_nnunet(bundle) and scans is None:
        raise InputError(f"Bundle {bundle.label} looks at the images. Name their folder with --scans.")
    cases = segment_cases(labels, splits, veins, scans)
    run_evaluation(bundle, SegmenterRole.SEGMENTS, cases, split, record, out, device)
