"""Measure a model of the liver's veins against reference labels."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs.models.bundle import SegmenterRole
from hepacs_export.segmentation.options import (
    FolderOption,
    LabelsArgument,
    RecordOption,
    ScansOption,
    SplitOption,
    SplitsOption,
)
from hepacs_workers.stages.segment.options import DeviceOption, ModelOption, find_segmenter

app = typer.Typer()


@app.command()
def veins(
    labels: LabelsArgument,
    out: FolderOption,
    scans: ScansOption,
    splits: SplitsOption = None,
    model: ModelOption = "veins",
    split: SplitOption = "val",
    record: RecordOption = None,
    device: DeviceOption = "auto",
    config: ConfigOption = None,
) -> None:
    """Measure a model of the liver's veins on scans that it was not trained on, and write a report.

    Example: hepacs evaluate veins our_veins --scans our_masks --model run/bundle --split test --out test
    """
    from hepacs_export.anatomy.cases import vein_cases
    from hepacs_export.anatomy.running import run_evaluation

    bundle = find_segmenter(model, config)
    cases = vein_cases(labels, scans, splits)
    run_evaluation(bundle, SegmenterRole.VEINS, cases, split, record, out, device)
