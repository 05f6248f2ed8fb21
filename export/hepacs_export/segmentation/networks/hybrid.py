"""A SegFormer whose first two stages are a pretrained ResNet-18's."""

from torch import Tensor, nn
from torch.nn import functional

from hepacs_export.segmentation.networks.layers import CLASSES, ResNet18, convolution, enlarge

_HEAD_WIDTH = 32


class _MixBlock(nn.Module):
    """SegFormer's block: attention to a reduced grid, then a feed-forward layer with a 3×3 convolution."""

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.heads = width // _HEAD_WIDTH
        self.before_attention = nn.LayerNorm(width)
        self.reduce = nn.Conv2d(width, width, reduction, reduction) if reduction > 1 else nn.Identity()
        self.after_reduction = nn.LayerNorm(width) if reduction > 1 else nn.Identity()
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.before_mixing = nn.LayerNorm(width)
        self.widen = nn.Linear(width, 4 * width)
        self.mix = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """`tokens` is batch × rows × columns × width."""
        normal = self.before_attention(tokens)
        context = self.after_reduction(_on_grid(self.reduce, normal))
        query, key, value = (
            part.reshape(part.shape[0], -1, self.heads, _HEAD_WIDTH).transpose(1, 2)
            for part in (self.query(normal), self.key(context), self.value(context))
        )
        attended = (query @ key.transpose(2, 3) * _HEAD_WIDTH**-0.5).softmax(-1) @ value
        tokens = tokens + self.merge(attended.transpose(1, 2).reshape(tokens.shape))
        mixed = _on_grid(self.mix, self.widen(self.before_mixing(tokens)))
        return tokens + self.narrow(functional.gelu(mixed))


def _on_grid(layer: nn.Module, tokens: Tensor) -> Tensor:
    return layer(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _MixStage(nn.Module):
    def __init__(self, inputs: int, width: int, reduction: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(inputs, width, 3, 2, 1)
        self.blocks = nn.Sequential(
            nn.LayerNorm(width), _MixBlock(width, reduction), _MixBlock(width, reduction), nn.LayerNorm(width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(self.embed(features).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class HybridSegFormer(nn.Module):
    """ResNet-18 to 1/8, MiT-B0's stages 3 and 4, the all-MLP decoder, and a small head at half size."""

    def __init__(self, decoder_width: int) -> None:
        super().__init__()
        self.encoder = ResNet18(layers=2)
        self.stage3 = _MixStage(128, 160, reduction=2)
        self.stage4 = _MixStage(160, 256, reduction=1)
        self.project = nn.ModuleList(nn.Conv2d(width, decoder_width, 1) for width in (256, 160, 128, 64))
        self.fuse = nn.Sequential(
            nn.BatchNorm2d(decoder_width), nn.ReLU(inplace=True), convolution(decoder_width, 32)
        )
        self.coarse = nn.Conv2d(32, 16, 1)
        self.fine = nn.Conv2d(64, 16, 1)
        self.head = nn.Sequential(nn.ReLU(inplace=True), convolution(16, 16), nn.Conv2d(16, CLASSES, 1))

    def forward(self, slices: Tensor) -> Tensor:
        half, quarter, eighth = self.encoder(slices)
        sixteenth = self.stage3(eighth)
        # Summing projections equals SegFormer's concatenation and linear fusion, at a fraction of the cost.
        fused = self.project[0](self.stage4(sixteenth))
        for project, level in zip(self.project[1:], (sixteenth, eighth, quarter), strict=True):
            fused = enlarge(fused) + project(level)
        return enlarge(self.head(enlarge(self.coarse(self.fuse(fused))) + self.fine(half)).float())
