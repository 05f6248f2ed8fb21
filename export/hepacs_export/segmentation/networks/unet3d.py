"""A small 3D U-Net that trains in minutes on one core."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def _convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    # An even kernel keeps a halved grid centred on the one that it is later enlarged to.
    convolution = nn.Conv3d(before, after, 2 + stride, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(after), nn.ReLU(inplace=True))


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="trilinear")


class UNet3d(nn.Module):
    """From batch × channels × slices × rows × columns to as many logits for each class.

    Each side must be a multiple of 2 ** (len(widths) - 1), or twice that if `halves`. With `halves` it works
    at half the input's resolution, which is eight times as quick and enough for smooth borders.
    """

    def __init__(self, channels: int, classes: int, widths: Sequence[int], *, halves: bool = False) -> None:
        super().__init__()
        self.halves = halves
        self.stem = _convolution(channels, widths[0], 1 + halves)
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(nn.AvgPool3d(2), _convolution(narrow, wide), _convolution(wide, wide))
            for narrow, wide in pairs
        )
        self.narrowing = nn.ModuleList(nn.Conv3d(wide, narrow, 1) for narrow, wide in reversed(pairs))
        self.up = nn.ModuleList(_convolution(narrow, narrow) for narrow, _ in reversed(pairs))
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        features, skipped = self.stem(volumes), []
        for level in self.down:
            skipped.append(features)
            features = level(features)
        for narrowing, level in zip(self.narrowing, self.up, strict=True):
            features = level(_doubled(narrowing(features)) + skipped.pop())
        logits: Tensor = self.head(features)
        return _doubled(logits) if self.halves else logits
