"""The files that an analysis leaves behind, whichever way it ended."""

import json
from collections.abc import Sequence
from pathlib import Path

from hepacs.domain.result import Provenance, Status
from hepacs.imaging.files import write_mask, write_volume
from hepacs.store.file_names import DRAFT_MASK, PAGE, RESULT_FILES
from hepacs_workers.analysis import Analysis
from hepacs_workers.writers import write_notice, write_outputs
from hepacs_workers.writers.outputs import write_draft, write_json


def write_files(analysis: Analysis, folder: Path, earlier: Sequence[Path] = ()) -> None:
    """The reports; or else a notice and, for a reader to correct, the mask that raised the doubt."""
    folder.mkdir(parents=True, exist_ok=True)
    scan, result = analysis.scan, analysis.result
    if scan and result.status is Status.DONE:
        write_outputs(result, scan, folder, earlier)
        return
    if scan and result.is_draft:
        write_draft(result, scan, folder)
    elif analysis.header is not None and (result.status is not Status.SKIPPED or analysis.choice.is_of_liver):
        write_notice(result, analysis.header, folder)
    else:
        write_json(result, folder)
    if scan:
        write_mask(scan.segmentation.mask, folder / DRAFT_MASK)


def replace_files(analysis: Analysis, folder: Path, keep: Path | None) -> None:
    """Write into a person's folder, where no report of an earlier run may be left beside the new result.

    `keep` is the mask that was given, which may lie in that very folder.
    """
    for path in (folder / name for name in RESULT_FILES):
        if keep and path.exists() and path.samefile(keep):
            path.rename(path.with_name(f"given-{path.name}"))
        path.unlink(missing_ok=True)
    write_files(analysis, folder)
    (folder / PAGE).unlink(missing_ok=True)  # only a job's result can be signed
    file_for_training(analysis, folder / "training", "corrected")


def file_for_training(analysis: Analysis, root: Path, case: str) -> None:
    """File a reader's mask with its image, in the Decathlon layout that `hepacs train segmenter` reads.

    Outlines that were only accepted are the model's own, and would teach it nothing but its errors.
    """
    scan = analysis.scan
    if not scan or analysis.result.status is not Status.DONE:
        return
    liver, lesions = scan.segmentation.liver_provenance, scan.segmentation.lesion_provenance
    if {liver, *lesions}.isdisjoint({Provenance.DRAWN, Provenance.PROMPTED}):
        return
    dataset = root / scan.volume.modality.lower()
    write_volume(scan.volume, dataset / "imagesTr" / f"{case}.nii.gz")
    write_mask(scan.segmentation.mask, dataset / "labelsTr" / f"{case}.nii.gz")
    provenance = json.dumps({"liver": liver, "lesions": lesions})
    (dataset / "labelsTr" / f"{case}.json").write_text(provenance, encoding="utf-8")
    modality = "CT" if scan.volume.modality == "CT" else "MRI"
    description = {
        "name": "Corrected masks",
        "modality": {"0": modality},
        "labels": {"0": "background", "1": "liver", "2": "tumour"},
    }
    (dataset / "dataset.json").write_text(json.dumps(description), encoding="utf-8")


def forget_for_training(root: Path, case: str) -> None:
    """A mask that was replaced or taken back must not teach the next segmenter."""
    for path in list(root.glob(f"*/*/{case}.*")):
        path.unlink(missing_ok=True)
