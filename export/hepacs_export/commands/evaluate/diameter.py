"""Measure the outlines that come from a reader's diameter."""

import typer

from hepacs.cli.options import ConfigOption
from hepacs.cli.terminal import print_table, progress
from hepacs.domain.errors import InputError
from hepacs.models.bundle import SegmenterRole
from hepacs.models.registry import Registry
from hepacs.settings import load_settings
from hepacs_export.segmentation.options import DataArgument, SplitOption, SplitsOption
from hepacs_workers.stages.segment.options import ModelOption, find_segmenter

app = typer.Typer()


@app.command()
def diameter(
    data: DataArgument,
    model: ModelOption = "diameter",
    split: SplitOption = "val",
    splits: SplitsOption = None,
    config: ConfigOption = None,
) -> None:
    """Outline each labelled lesion from its long axis, and from imprecise lines, and give the mean Dice.

    Example: hepacs evaluate diameter our_masks --split test
    """
    from hepacs_export.diameter.evaluation import score, summary
    from hepacs_export.segmentation.dataset import find_cases
    from hepacs_workers.stages.segment.segmenter import Segmenters

    settings, bundle = load_settings(config), find_segmenter(model, config)
    if not bundle.manifest.outlining or bundle.manifest.outlining.role is not SegmenterRole.PROMPT:
        raise InputError(f"Bundle {bundle.label} does not outline a lesion from its diameter.")
    segmenters = Segmenters.in_use(Registry(settings.models_dir), settings.worker)
    cases = [case for case in find_cases(data, splits) if split in ("all", case.split) and case.is_reference]
    scores = [each for case in progress("Outlining", cases) for each in score(case, bundle, segmenters)]
    if not scores:
        raise InputError(f"No scan of the split {split} has a hand-drawn lesion of 1 cm or more.")
    print_table(
        ["Long axis", "Lesions", "Patients", "Exact", "Imprecise", "Ball", "Ball, imprecise"], summary(scores)
    )
