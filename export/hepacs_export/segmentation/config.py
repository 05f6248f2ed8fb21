"""How a segmenter is trained."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from hepacs.domain.result import Value
from hepacs_workers.stages.segment.preprocessing import Preprocessing
from hepacs_workers.stages.segment.settings import SegmenterSettings


class Architecture(StrEnum):
    HYBRID = "segformer-resnet"
    B0 = "segformer-b0"
    B1 = "segformer-b1"
    B2 = "segformer-b2"
    B3 = "segformer-b3"
    B4 = "segformer-b4"
    B5 = "segformer-b5"
    UNET = "unet"
    UNET_PLUS_PLUS = "unet++"

    @property
    def has_resnet(self) -> bool:
        return self in (Architecture.HYBRID, Architecture.UNET, Architecture.UNET_PLUS_PLUS)

    @property
    def pretrained_encoder(self) -> str:
        return "timm/resnet18.a1_in1k" if self.has_resnet else f"nvidia/mit-{self.name.lower()}"


class TrainingConfig(Value):
    architecture: Architecture = Architecture.HYBRID
    decoder_width: int = Field(default=64, ge=4)
    preprocessing: Preprocessing = Preprocessing()
    crop: int = Field(default=160, ge=64, multiple_of=32, description="Pixels along a training crop's side.")
    batch: int = Field(default=12, ge=2)
    steps: int = Field(default=15_000, ge=1)
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(default=1e-3, gt=0)
    decay_share: float = Field(default=0.4, gt=0, le=1, description="The last part, where the rate falls.")
    synthetic_share: float = Field(default=0.55, ge=0, le=1, description="Of crops, given a drawn tumour.")
    seed: int = Field(default=0, ge=0)

    @property
    def settings(self) -> SegmenterSettings:
        return SegmenterSettings(
            architecture=self.architecture.value,
            decoder_width=self.decoder_width,
            window=self.crop,
            preprocessing=self.preprocessing,
        )

    def rate_at(self, step: int) -> float:
        """Warm up, hold, then fall to zero. While it holds, a run can be lengthened at no loss."""
        warm_up = min(100, self.steps / 10)
        remaining = (self.steps - step) / (self.steps * self.decay_share)
        return self.learning_rate * min(1, (step + 1) / warm_up, remaining)


class Preset(StrEnum):
    SMALL = "small"
    PAPER = "paper"

    @property
    def recipe(self) -> TrainingConfig:
        if self is Preset.SMALL:
            return TrainingConfig()
        # The network, size and iterations are the paper's; the optimiser is SegFormer's usual one.
        return TrainingConfig(
            architecture=Architecture.B5,
            decoder_width=768,
            preprocessing=Preprocessing(pixel_mm=0.8, neighbour_mm=0, ct_window=(-100, 300)),
            crop=512,
            batch=4,
            steps=50_000,
            optimiser="adamw",
            learning_rate=6e-5,
            decay_share=1,
            synthetic_share=0,
        )
