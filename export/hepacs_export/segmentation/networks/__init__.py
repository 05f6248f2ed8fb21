"""The networks. Each takes batch × 3 × rows × columns, in multiples of 32, and gives logits of that shape."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from hepacs.domain.errors import InputError
from hepacs_export.segmentation.config import Architecture
from hepacs_export.segmentation.networks.hybrid import HybridSegFormer
from hepacs_export.segmentation.networks.unet import UNet


def build_network(architecture: Architecture, decoder_width: int) -> nn.Module:
    """A network with random weights."""
    if architecture is Architecture.HYBRID:
        return HybridSegFormer(decoder_width)
    if architecture.has_resnet:
        return UNet(decoder_width, nested=architecture is Architecture.UNET_PLUS_PLUS)
    from hepacs_export.segmentation.networks.segformer import SegFormer  # transformers is slow to import.

    return SegFormer.of_size(architecture, decoder_width)


def load_encoder(network: nn.Module, architecture: Architecture, source: str) -> None:
    """Start `network` from pretrained weights: a name on the Hugging Face hub, or a folder saved from it."""
    try:
        if not architecture.has_resnet:
            network.load_pretrained(source)
            return
        name = "model.safetensors"
        weights = load_file(Path(source) / name if Path(source).is_dir() else hf_hub_download(source, name))
        network.encoder.load_state_dict({key: weights[key] for key in network.encoder.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{source} does not hold an encoder that fits {architecture}.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the pretrained weights {source}: {error}") from error
