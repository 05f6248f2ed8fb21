"""Where a run's first weights come from."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from hepacs.domain.errors import InputError
from hepacs.models.bundle import MANIFEST, Bundle
from hepacs.models.registry import Registry
from hepacs_export.segmentation.bundling import network_of
from hepacs_export.segmentation.checkpoint import Checkpoint, Lineage, checkpoint_in
from hepacs_export.segmentation.config import TrainingConfig
from hepacs_export.segmentation.networks import build_network, load_encoder
from hepacs_workers.stages.segment.settings import FAMILY, SegmenterSettings


@dataclass(frozen=True)
class Trained:
    """A segmenter of ours, to be trained further."""

    network: nn.Module
    settings: SegmenterSettings
    lineage: Lineage


def trained_segmenter(start: str | None) -> Trained | None:
    """What `start` names, if that is "shipped", a bundle, a run or its checkpoint."""
    if start is None:
        return None
    path = Path(start)
    if start == "shipped" or (path / MANIFEST).exists():
        bundle = Registry().find(FAMILY) if start == "shipped" else Bundle.open(path)
        settings = SegmenterSettings.of(bundle)
        lineage = Lineage(sources=bundle.manifest.training_data, fingerprints=settings.trained_on)
        return Trained(network_of(bundle), settings, lineage)
    if file := checkpoint_in(path):
        checkpoint = Checkpoint.read(file)
        return Trained(checkpoint.network(), checkpoint.settings, checkpoint.lineage)
    return None


def first_weights(recipe: TrainingConfig, start: str | None) -> tuple[nn.Module, Lineage]:
    if trained := trained_segmenter(start):
        require_same_network(recipe, trained.settings, f"The model {start}")
        return trained.network, trained.lineage
    network = build_network(recipe.architecture, recipe.decoder_width)
    if start != "random":
        load_encoder(network, recipe.architecture, start or recipe.architecture.pretrained_encoder)
    return network, Lineage(sources=[], fingerprints=[])


def require_same_network(recipe: TrainingConfig, settings: SegmenterSettings, holder: str) -> None:
    if (recipe.architecture, recipe.decoder_width) != (settings.architecture, settings.decoder_width):
        raise InputError(
            f"{holder} is {settings.architecture} with a decoder {settings.decoder_width} wide,"
            f" not {recipe.architecture} with one of {recipe.decoder_width}."
        )
