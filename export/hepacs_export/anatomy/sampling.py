"""Training samples: livers deformed by posture, cirrhosis and large tumours, and patches of veins."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from hepacs_workers.stages.anatomy.grids import SHAPE_VOXELS, VOXEL_MM, shape_channels

PATCH_VOXELS = 40
_CIRRHOTIC_SHARE = 0.3
_TUMOUR_SHARE = 0.4
_TUMOUR_RADIUS_MM = (10, 80)
_VEINS_SHOWN_SHARE = 0.6
# Cirrhosis enlarges segments I, II and III, and shrinks segment IV and the right liver.
_CIRRHOTIC_GROWTH = (((1,), 0.35), ((2, 3), 0.35), ((4,), -0.3), ((5, 6, 7, 8), -0.25))


def _sampled(maps: Tensor, points: Tensor, mode: str, padding: str = "zeros") -> Tensor:
    """`maps` at `points`, which are (x, y, z) in mm from their middle."""
    half = torch.tensor(maps.shape[:0:-1]) * VOXEL_MM / 2
    return functional.grid_sample(maps[None], (points / half)[None], mode, padding, False)[0]


def _lattice(first: Tensor, last: Tensor, shape: tuple[int, ...]) -> Tensor:
    sides = [torch.linspace(first[2 - axis], last[2 - axis], size) for axis, size in enumerate(shape)]
    return torch.stack(torch.meshgrid(*sides, indexing="ij")[::-1], dim=-1)


def _turned(random: np.random.Generator, degrees: float, stretch: float) -> Tensor:
    rotation = Rotation.from_rotvec(random.normal(0, degrees, 3), degrees=True).as_matrix()
    return torch.tensor(rotation @ (np.eye(3) + random.normal(0, stretch, (3, 3))), dtype=torch.float32)


class LabelledShape:
    """One liver's segments, and its veins if they are known, on its organ's grid."""

    def __init__(self, segments: NDArray[np.uint8], veins: NDArray[np.float32] | None) -> None:
        self._maps = torch.from_numpy(segments)[None]
        self._veins = None if veins is None else torch.from_numpy(veins)[None]
        voxels = np.argwhere(segments[::2, ::2, ::2]) * 2
        self._labels = segments[tuple(voxels.T)]
        self._points = ((voxels - (np.array(segments.shape) - 1) / 2) * VOXEL_MM)[:, ::-1].astype(np.float32)

    def sample(self, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The network's input and the segments, for a liver that this one might have become."""
        turn, growths = _turned(random, 6, 0.05), self._growths(random)
        tumour = self._somewhere(random)
        radius = random.uniform(*_TUMOUR_RADIUS_MM) * (random.random() < _TUMOUR_SHARE)
        # A tumour partly replaces the liver, and partly pushes it aside.
        pushed = radius**3 * random.uniform(0.2, 0.95)
        squash = _turned(random, 0, 0.1)

        def traced_back(points: Tensor) -> tuple[Tensor, Tensor]:
            points = points @ turn
            distance = ((points - tumour) @ squash).norm(dim=-1, keepdim=True).clamp(min=1e-3)
            if radius:
                outside = (distance**3 - pushed).clamp(min=0) ** (1 / 3) / distance
                inside = (1 - pushed / radius**3) ** (1 / 3)
                points = tumour + (points - tumour) * outside.clamp(min=inside)
            for centre, reach, growth, shift in growths:
                offset = points - centre
                weight = torch.exp((offset * offset).sum(-1, keepdim=True) / (-2 * reach**2))
                points = points - weight * (growth * offset + shift)
            return points, (distance[..., 0] < radius).float()

        labels = self._maps.float()
        far = torch.from_numpy(np.abs(self._points).max(axis=0)) + 45 + radius / 2
        search = _lattice(-far, far, (36, 36, 36))
        filled = search[_sampled(labels, traced_back(search)[0], "nearest")[0] > 0]
        first, last = filled.amin(0) - far / 35 - VOXEL_MM, filled.amax(0) + far / 35 + VOXEL_MM
        points, lesion = traced_back(_lattice(first, last, SHAPE_VOXELS))
        liver = _sampled(labels.clamp(max=1), points, "bilinear")[0]
        if random.random() < 0.3:  # A segmenter closes the fissures that a person outlines.
            liver = torch.maximum(
                liver, (functional.avg_pool3d(liver[None], 3, 1, 1)[0] - 0.4).mul(4).clamp(0, 1)
            )
        veins = torch.zeros_like(liver)
        if self._veins is not None and random.random() < _VEINS_SHOWN_SHARE:
            veins = _sampled(self._veins, points, "bilinear")[0] * (1 - lesion)
        channels = shape_channels(liver.numpy(), (lesion * liver).numpy(), veins.numpy())
        return torch.from_numpy(channels), _sampled(labels, points, "nearest")[0].long()

    def _somewhere(self, random: np.random.Generator) -> Tensor:
        return torch.from_numpy(self._points[random.integers(len(self._points))].copy())

    def _growths(self, random: np.random.Generator) -> list[tuple[Tensor, float, float, Tensor]]:
        """Each has its centre, its reach in mm, how much it swells, and how far it moves."""
        growths = [
            (
                self._somewhere(random),
                50.0,
                random.normal(0, 0.1),
                torch.tensor(random.normal(0, 6, 3)).float(),
            )
            for _ in range(3)
        ]
        if random.random() < _CIRRHOTIC_SHARE:
            for segments, growth in _CIRRHOTIC_GROWTH:
                if len(points := self._points[np.isin(self._labels, segments)]):
                    reach = 2 * float(points.std(axis=0).mean()) + VOXEL_MM
                    centre = torch.from_numpy(points.mean(axis=0))
                    growths.append((centre, reach, growth * random.uniform(0.2, 1), torch.zeros(3)))
        return growths


@dataclass(frozen=True, eq=False)
class LabelledVeins:
    maps: Tensor
    """The network's two channels, and the share of each voxel that is vein."""
    centres: Tensor
    """Points in the liver, in mm from the middle of the maps."""

    @classmethod
    def of(cls, channels: NDArray[np.float32], veins: NDArray[np.float32]) -> "LabelledVeins":
        voxels = np.argwhere(channels[1] > 0.5)[::50]
        centres = ((voxels - (np.array(veins.shape) - 1) / 2) * VOXEL_MM)[:, ::-1]
        return cls(
            torch.from_numpy(np.concatenate([channels, veins[None]])), torch.tensor(centres.copy()).float()
        )

    def sample(self, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A patch of the input and of the veins, as another scanner might have shown it."""
        half = torch.full((3,), (PATCH_VOXELS - 1) * VOXEL_MM / 2)
        points = _lattice(-half, half, (PATCH_VOXELS,) * 3) @ _turned(random, 10, 0.07)
        centre = self.centres[random.integers(len(self.centres))] * 0.8
        image, liver, veins = _sampled(self.maps, points + centre, "bilinear", "border")
        if random.random() < 0.25:  # Thick slices.
            image = functional.avg_pool3d(image[None], (3, 1, 1), 1, (1, 0, 0))[0]
        shading = functional.interpolate(torch.randn(1, 1, 3, 3, 3), image.shape, mode="trilinear")[0, 0]
        noise = torch.randn_like(image) * random.uniform(0, 0.3)
        image = image * random.uniform(0.7, 1.3) + shading * random.uniform(0, 0.25) + noise
        return torch.stack([image.clamp(-2, 2), liver]), veins
