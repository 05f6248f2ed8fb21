"""Radiomics with GLCM of the index lesion in several sequences of one study."""

from collections.abc import Iterable

from hepacs.domain.result import Modality, Phase
from hepacs.models.bundle import Bundle

SEQUENCES = {
    "t2": Phase.T2,
    "unenhanced": Phase.UNENHANCED,
    "arterial": Phase.ARTERIAL,
    "portal": Phase.PORTAL,
    "hepatobiliary": Phase.HEPATOBILIARY,
}
"""A feature is called by its sequence and its PyRadiomics name: t2-original_glcm_Contrast."""
REPEAT = "repeat."
"""Comes before the name of the same feature on a second mask."""


def sequences_needed(bundles: Iterable[Bundle], modality: Modality) -> list[str]:
    manifests = (
        bundle.manifest for bundle in bundles if bundle.manifest.settings.get("modality") == modality
    )
    named = {each.name.partition("-")[0] for manifest in manifests for each in manifest.inputs}
    return [sequence for sequence in SEQUENCES if sequence in named]
