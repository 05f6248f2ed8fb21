"""Parts that several networks share."""

from torch import Tensor, nn
from torch.nn import functional

CLASSES = 3
"""Background, liver and tumour, numbered as in a mask."""


def convolution(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def enlarge(features: Tensor, factor: int = 2) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor), mode="bilinear")


def centre(slices: Tensor) -> Tensor:
    """Prepared slices on the scale that pretrained encoders know."""
    return (slices - 0.45) / 0.225


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = (
            nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            if stride > 1
            else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (change + self.downsample(features)).relu_()


class ResNet18(nn.Module):
    """The stem and first `layers` layers of ResNet-18, with the weight names of its public checkpoints."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.widths = [64, 64, 128, 256, 512][: layers + 1]
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        for number in range(1, layers + 1):
            inputs, outputs = self.widths[number - 1 : number + 1]
            layer = nn.Sequential(_Residual(inputs, outputs), _Residual(outputs, outputs))
            self.add_module(f"layer{number}", layer)

    def forward(self, slices: Tensor) -> list[Tensor]:
        """Features at 1/2, 1/4, 1/8 and so on of the slices' size."""
        levels = [self.bn1(self.conv1(centre(slices))).relu_()]
        features = functional.max_pool2d(levels[0], 3, 2, 1)
        for number in range(1, len(self.widths)):
            features = getattr(self, f"layer{number}")(features)
            levels.append(features)
        return levels
