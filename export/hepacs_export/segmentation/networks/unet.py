"""U-Net and U-Net++ on a ResNet-18 encoder."""

import torch
from torch import Tensor, nn

from hepacs_export.segmentation.networks.layers import CLASSES, ResNet18, convolution, enlarge


class UNet(nn.Module):
    """Node (level, column) joins the earlier nodes of its level with the enlarged node from below.

    U-Net++ (`nested`) has every node of the triangle, and U-Net only the last of each level.
    """

    def __init__(self, decoder_width: int, nested: bool) -> None:
        super().__init__()
        self.encoder = ResNet18(layers=4)
        depth = len(self.encoder.widths) - 1
        self.order = [
            (level, column)
            for column in range(1, depth + 1)
            for level in range(depth - column + 1)
            if nested or level + column == depth
        ]
        widths = [[width] for width in self.encoder.widths]
        self.nodes = nn.ModuleList()
        for level, _ in self.order:
            width = decoder_width * 2**level // 4
            inputs = sum(widths[level]) + widths[level + 1][-1]
            self.nodes.append(nn.Sequential(convolution(inputs, width), convolution(width, width)))
            widths[level].append(width)
        self.head = nn.Conv2d(widths[0][-1], CLASSES, 1)

    def forward(self, slices: Tensor) -> Tensor:
        levels = [[features] for features in self.encoder(slices)]
        for (level, _), node in zip(self.order, self.nodes, strict=True):
            levels[level].append(node(torch.cat([*levels[level], enlarge(levels[level + 1][-1])], dim=1)))
        return enlarge(self.head(levels[0][-1]).float())
