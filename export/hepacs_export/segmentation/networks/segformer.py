"""SegFormer B0 to B5 as Hugging Face's transformers builds them, so that its checkpoints load."""

from pathlib import Path

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional
from transformers import SegformerConfig, SegformerForSemanticSegmentation

from hepacs.domain.errors import InputError
from hepacs_export.segmentation.config import Architecture
from hepacs_export.segmentation.networks.layers import CLASSES, enlarge
from hepacs_export.segmentation.nifti_folder import meaning_of

_DEPTHS = {
    Architecture.B0: [2, 2, 2, 2],
    Architecture.B1: [2, 2, 2, 2],
    Architecture.B2: [3, 4, 6, 3],
    Architecture.B3: [3, 4, 18, 3],
    Architecture.B4: [3, 8, 27, 3],
    Architecture.B5: [3, 6, 40, 3],
}


class _PreprocessorConfig(BaseModel):
    """From a checkpoint's preprocessor_config.json. The defaults are ImageNet's."""

    do_normalize: bool = True
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[float, float, float] = (0.229, 0.224, 0.225)


def _widths(size: Architecture) -> list[int]:
    return [32, 64, 160, 256] if size is Architecture.B0 else [64, 128, 320, 512]


class SegFormer(nn.Module):
    def __init__(self, model: SegformerForSemanticSegmentation, normalisation: _PreprocessorConfig) -> None:
        super().__init__()
        self.model = model
        mean, deviation = normalisation.image_mean, normalisation.image_std
        if not normalisation.do_normalize:
            mean, deviation = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

    @classmethod
    def of_size(cls, size: Architecture, decoder_width: int) -> "SegFormer":
        config = SegformerConfig(
            depths=_DEPTHS[size],
            hidden_sizes=_widths(size),
            decoder_hidden_size=decoder_width,
            num_labels=CLASSES,
        )
        return cls(SegformerForSemanticSegmentation(config), _PreprocessorConfig())

    @classmethod
    def of_checkpoint(cls, folder: Path) -> "SegFormer":
        """A trained model as `save_pretrained` wrote it, with its classes put in our order."""
        try:
            model, report = SegformerForSemanticSegmentation.from_pretrained(folder, output_loading_info=True)
            processor = folder / "preprocessor_config.json"
            normalisation = _PreprocessorConfig.model_validate_json(
                processor.read_bytes() if processor.exists() else "{}"
            )
        except (OSError, RuntimeError, ValidationError, ValueError, SafetensorError) as error:
            raise InputError(f"{folder} is not a SegFormer checkpoint: {error}") from error
        if report["missing_keys"]:
            raise InputError(
                f"{folder} lacks weights of a trained SegFormer, such as {min(report['missing_keys'])}."
            )
        names = [name for _, name in sorted(model.config.id2label.items())]
        unnamed = all(name.startswith("LABEL_") for name in names)
        meanings = [number if unnamed else meaning_of(name) for number, name in enumerate(names)]
        if sorted(meanings) != list(range(CLASSES)):
            raise InputError(
                f"The classes of {folder} are {', '.join(names[:5])}, and hepacs needs background, liver and"
                " tumour. `hepacs train segmenter --from` can teach it those."
            )
        for weight in model.decode_head.classifier.parameters():
            weight.data = weight.data[torch.tensor(meanings).argsort()]
        return cls(model.float(), normalisation).eval()

    @property
    def size(self) -> Architecture:
        config = self.model.config
        for size, depths in _DEPTHS.items():
            if (list(config.depths), list(config.hidden_sizes), config.num_channels) == (
                depths,
                _widths(size),
                3,
            ):
                return size
        raise InputError("The checkpoint is none of SegFormer B0 to B5 with three input channels.")

    def load_pretrained(self, source: str) -> None:
        """Take the encoder of a MiT or SegFormer checkpoint."""
        model, report = SegformerForSemanticSegmentation.from_pretrained(source, output_loading_info=True)
        if missing := [key for key in report["missing_keys"] if not key.startswith("decode_head")]:
            raise KeyError(missing[0])
        self.model.segformer.load_state_dict(model.segformer.state_dict())

    def forward(self, slices: Tensor) -> Tensor:
        pixels = (slices - self.mean[:, None, None]) / self.deviation[:, None, None]
        levels = self.model.segformer(pixels, output_hidden_states=True).hidden_states
        head = self.model.decode_head
        # The decoder's projections, enlarging and fusion are all linear, so they may change places. Fusing
        # each level at its own size gives the same result, and spares B5 a third of its work.
        fusions = head.linear_fuse.weight.flatten(1).chunk(len(levels), dim=1)[::-1]
        fused = [
            functional.conv2d(level, (fusion @ mlp.proj.weight)[..., None, None], fusion @ mlp.proj.bias)
            for level, mlp, fusion in zip(levels, head.linear_projections, fusions, strict=True)
        ]
        joined = fused[0] + sum(enlarge(level, 2**depth) for depth, level in enumerate(fused[1:], start=1))
        logits = head.classifier(head.dropout(head.batch_norm(joined).relu()))
        return enlarge(logits.float(), 4)
