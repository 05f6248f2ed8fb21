"""Training cubes: real lesions, real tumour shapes in other livers, and those shapes in their own."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from hepacs.domain.prompt import Prompt
from hepacs.imaging.resampling import resample
from hepacs.imaging.volume import LIVER, Mask, Volume
from hepacs_export.diameter.lines import measured_lesions
from hepacs_export.segmentation.fields import ramp
from hepacs_workers.stages.segment.diameter import LINE_VOXELS, SIDE, Cube, network_input

Array = NDArray[np.float32]

_STORED_SIDE = 56  # with room to shift, turn and scale
_LESIONS_A_SCAN, _HOSTS_A_SCAN = 12, 10


@dataclass
class Examples:
    """Each is contrast, liver, all tumour, and the lesion on the line."""

    real: list[Array] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    hosts: list[Array] = field(default_factory=list)
    shapes: list[Array] = field(default_factory=list)

    def add_scan(self, volume: Volume, mask: Mask, random: np.random.Generator) -> None:
        lesions = list(_lesion_cubes(volume, mask))
        self.real += [cube for cube, _ in lesions]
        self.weights += [(length / len(lesions)) ** 0.5 for _, length in lesions]
        sites = np.argwhere(ndimage.binary_erosion(mask.labels == LIVER, iterations=2))
        for site in random.choice(sites, _HOSTS_A_SCAN) if len(sites) else ():
            middle, angle = (mask.geometry.affine @ (*site[::-1], 1))[:3], random.uniform(0, np.pi)
            half = 7 * 5 ** random.random() * np.array([np.cos(angle), np.sin(angle), 0])
            cube = Cube.around(Prompt(start=middle - half, end=middle + half), volume, mask, _STORED_SIDE)
            self.hosts.append(np.stack([cube.contrast, cube.liver, cube.tumour], dtype=np.float16))

    def add_shapes(self, mask: Mask) -> None:
        blank = Volume(np.zeros(mask.labels.shape, np.float32), mask.geometry, "CT")
        self.shapes += [cube for cube, _ in islice(_lesion_cubes(blank, mask), 2)]


def _lesion_cubes(volume: Volume, mask: Mask) -> Iterable[tuple[Array, float]]:
    for region, line in islice(measured_lesions(mask), _LESIONS_A_SCAN):
        cube = Cube.around(line, volume, mask, _STORED_SIDE)
        lesion = resample(region.inside.view(np.uint8), mask.geometry.cut(region.box), cube.grid)
        yield np.stack([cube.contrast, cube.liver, cube.tumour, lesion], dtype=np.float16), line.length_mm


class Sampler:
    def __init__(self, examples: Examples, random: np.random.Generator) -> None:
        self._examples, self._random = examples, random
        white = random.standard_normal((96,) * 3, np.float32)
        smooth = (ndimage.gaussian_filter(white, sigma, mode="wrap") for sigma in (0.5, 1, 2, 4, 7))
        self._fields = [each / each.std() for each in smooth]

    def __call__(self) -> tuple[Array, Array]:
        """The network's input, and the lesion."""
        examples, random = self._examples, self._random
        kind = random.random()
        if kind < 0.4 or not examples.shapes:
            weights = np.array(examples.weights) / sum(examples.weights)
            image, liver, tumour, lesion = self._moved(examples.real[random.choice(len(weights), p=weights)])
            if random.random() < 0.4:  # fainter, or bright instead of dark
                level = (image * lesion).sum() / (lesion.sum() + 1)
                image -= ndimage.uniform_filter(tumour, 2) * level * random.choice([0.5, 1.5, 2])
        else:
            _, liver, tumour, lesion = self._moved(examples.shapes[random.integers(len(examples.shapes))])
            if kind < 0.7:
                image, liver, tumour = self._moved(examples.hosts[random.integers(len(examples.hosts))])
                liver, tumour = np.maximum(liver, lesion), np.maximum(tumour, lesion)
                image = self._with_tumour(image, lesion)
            else:
                image = self._with_tumour(self._abdomen(liver), tumour)
        image = image * random.uniform(0.7, 1.4) + random.uniform(0, 0.12) ** 1.3 * self._field(0, 2)
        image += random.uniform(0, 0.05) * self._field(3, 5)
        return network_input(image, *self._as_segmented(liver, tumour)), lesion

    def _field(self, finest: int, below: int) -> Array:
        a, b, c = self._random.integers(96 - SIDE, size=3)
        return self._fields[self._random.integers(finest, below)][a : a + SIDE, b : b + SIDE, c : c + SIDE]

    def _moved(self, cube: Array) -> Array:
        """As it would lie around a line that is somewhat off."""
        random = self._random
        error = random.choice([0.2, 1.0], p=[0.35, 0.65])
        angle = error * random.normal(0, 0.1 if random.random() < 0.8 else 0.5)
        turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        scales = np.exp(error * random.normal(0, 0.085) + random.normal(0, (0, 0.06, 0.06)))
        matrix = turn * scales * random.choice([-1, 1], 3) * SIDE / _STORED_SIDE
        shift = error * random.normal(0, (0.045, 0.045, 0.1)) * 2 * LINE_VOXELS / _STORED_SIDE
        affine = torch.tensor(np.column_stack([matrix, shift])[None], dtype=torch.float32)
        grid = functional.affine_grid(affine, [1, 1, SIDE, SIDE, SIDE], align_corners=False)
        source = torch.from_numpy(cube)[None].float()
        moved: Array = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)[
            0
        ].numpy()
        return moved

    def _abdomen(self, liver: Array) -> Array:
        random = self._random
        organs = random.uniform(-0.6, 0.1) + 0.3 * self._field(2, 4)
        outside = -1.4 + ramp(self._field(2, 5) + random.uniform(-1, 1), 0.4) * (organs + 1.4)
        vessels = random.uniform(-0.3, 0.6) * ramp(0.2 - np.hypot(self._field(2, 4), self._field(3, 4)), 0.3)
        return np.asarray(outside + liver * (vessels - outside), np.float32)

    def _with_tumour(self, image: Array, tumour: Array) -> Array:
        random = self._random
        look = random.choice([-1, 1]) * random.uniform(0, 0.7) ** 1.3 + random.uniform(0, 0.2) * self._field(
            0, 3
        )
        depth = ndimage.uniform_filter(tumour, random.choice([3, 5, 9]))
        if random.random() < 0.4:  # a rim
            look += (random.uniform(-0.3, 0.5) - look) * ramp(0.85 - depth, 0.2)
        if random.random() < 0.4:  # necrosis
            look += (random.uniform(-0.8, -0.2) - look) * ramp(self._field(2, 4) - 0.5, 0.6) * depth**4
        weight = ndimage.uniform_filter(tumour, random.choice([1, 1, 3]))
        grain = image - ndimage.uniform_filter(image, 3)
        return np.asarray(image + weight * (look + grain.clip(-0.12, 0.12) - image), np.float32)

    def _as_segmented(self, liver: Array, tumour: Array) -> tuple[Array, Array]:
        """With a segmenter's kinds of error, since it makes few on the scans that it was trained on."""
        random = self._random
        found = np.zeros_like(tumour)
        if random.random() < 0.7:
            blurred = ndimage.uniform_filter(tumour, random.choice([3, 5, 7]))
            bias = random.normal(-0.05, 0.12) + random.uniform(0.03, 0.2) * self._field(2, 4)
            found[:] = ramp(blurred - 0.5 + bias * (blurred > 0.02), 0.2)
            if random.random() < 0.35:
                found *= ramp(self._field(3, 5) + random.uniform(-0.7, 1), 0.1)
            if random.random() < 0.2:
                found = np.maximum(found, liver * ramp(self._field(3, 5) - 1, 0.1))
        if random.random() < 0.2:
            liver *= 1 - tumour * ramp(self._field(4, 5), 0.1)
        edged = ramp(ndimage.uniform_filter(liver, 3) - 0.5 + 0.12 * self._field(2, 4), 0.4)
        return np.maximum(edged, found), found
