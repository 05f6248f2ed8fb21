"""Writing an evaluation into a bundle, which is the only way that a segmenter earns its evidence."""

import json
from pathlib import Path
from typing import cast

from hepacs.domain.errors import InputError
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Modality
from hepacs.models.bundle import Bundle
from hepacs_export.segmentation.bundling import make_room, new_version
from hepacs_export.segmentation.evaluation import Figure
from hepacs_export.segmentation.report import Summary, summary_as_json
from hepacs_workers.stages.segment.settings import SegmenterSettings

LEAST_PATIENTS = {Evidence.SITE: 20, Evidence.PUBLIC_DATA: 3}
"""With a tumour, for each modality."""
LEAST_LIVER_DICE = 0.9
LEAST_TUMOUR_DICE = 0.5


def record(bundle: Bundle, summary: Summary, claim: Evidence, folder: Path) -> Bundle:
    """A new version of `bundle` in `folder`. Each modality that was measured well enough gets `claim`."""
    settings = SegmenterSettings.of(bundle)
    evidence, notes = dict(settings.evidence), dict(settings.notes)
    for name, figures in summary.items():
        modality = cast(Modality, name)
        evidence[modality] = claim if _earns(figures, claim) else Evidence.UNVALIDATED
        notes[modality] = _note(modality, figures, claim)
    settings = settings.model_copy(update={"evidence": evidence, "notes": notes})
    performance = bundle.manifest.performance | summary_as_json(summary)
    changes = {
        "version": new_version(json.dumps([bundle.label, performance, claim]).encode()),
        "evidence": min(evidence.values(), key=list(Evidence).index),
        "settings": settings.model_dump(mode="json"),
        "performance": performance,
    }
    copy_files(bundle, folder)
    return Bundle.seal(folder, bundle.manifest.model_copy(update=changes))


def copy_files(bundle: Bundle, folder: Path) -> None:
    """For a new version of `bundle`. Raises InputError if `folder` is its own, or holds other files."""
    if folder.resolve() == bundle.folder.resolve():
        raise InputError(f"Recording would overwrite {bundle.folder}. Name another folder with --out.")
    files = {name: bundle.read(name) for name in bundle.manifest.checksums}
    make_room(folder)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _earns(figures: dict[str, Figure], claim: Evidence) -> bool:
    liver, tumour = figures.get("liver Dice"), figures.get("tumour Dice")
    return (
        liver is not None
        and tumour is not None
        and tumour.patients >= LEAST_PATIENTS[claim]
        and tumour.estimate.value >= LEAST_TUMOUR_DICE
        and liver.estimate.value >= LEAST_LIVER_DICE
    )


def _note(modality: Modality, figures: dict[str, Figure], claim: Evidence) -> str:
    if (tumour := figures.get("tumour Dice")) is None:
        return f"Its tumours have not been measured on {modality}."
    origin = "of this site" if claim is Evidence.SITE else "from public data"
    return f"Tumour Dice {tumour:.2f} on the {modality} of {tumour.patients} held-out patients {origin}."
