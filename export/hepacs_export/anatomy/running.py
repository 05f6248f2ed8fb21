"""What `hepacs train` and `hepacs evaluate` do for segments and for veins alike."""

from collections.abc import Sequence
from pathlib import Path

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.models.bundle import Bundle, SegmenterRole
from hepacs_export.anatomy.bundling import record_evaluation, write_anatomy_bundle
from hepacs_export.anatomy.cases import AnatomyCase
from hepacs_export.anatomy.evaluation import evaluate_anatomy
from hepacs_export.anatomy.training import train
from hepacs_export.options import check_empty
from hepacs_export.segmentation.volumetric import Budget
from hepacs_workers.stages.segment.engines import Device


def run_training(
    role: SegmenterRole, cases: Sequence[AnatomyCase], budget: Budget, seed: int, out: Path
) -> None:
    check_empty(out)
    taught = [case for case in cases if case.scan.split == "train"]
    bundle = write_anatomy_bundle(role, train(role, taught, budget, seed), taught, out / "bundle")
    print(f"Wrote {bundle.label} to {bundle.folder}. Measure it with `hepacs evaluate {role}`.")


def run_evaluation(
    bundle: Bundle,
    role: SegmenterRole,
    cases: Sequence[AnatomyCase],
    split: str,
    record: str | None,
    out: Path,
    device: Device,
) -> None:
    if not (cases := [case for case in cases if split in ("all", case.scan.split)]):
        raise InputError(f"No case is in the split {split}. Use --split all for scans that it never saw.")
    if record and split == "val":
        raise InputError("Evidence is earned on patients who were not tuned on: --split test, or all.")
    evaluation = evaluate_anatomy(bundle, role, cases, device)
    evaluation.write(f"{bundle.label} on the split {split}", out)
    print(f"Report: {out / 'report.html'}")
    if record:
        recorded = record_evaluation(bundle, evaluation, Evidence(record), out / "bundle")
        print(f"{recorded.label} is {recorded.manifest.evidence}.")
        print(f"To use it: hepacs models activate {recorded.folder}")
