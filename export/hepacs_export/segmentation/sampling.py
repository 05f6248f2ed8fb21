"""Training batches: which slices are drawn, and how they are cut out and varied."""

from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from hepacs.imaging.volume import LIVER, TUMOUR
from hepacs_export.segmentation.appearance import vary_appearance
from hepacs_export.segmentation.cases import PreparedCase
from hepacs_export.segmentation.config import TrainingConfig
from hepacs_export.segmentation.fields import Chance, Slab
from hepacs_export.segmentation.synthesis import (
    Crop,
    add_gallbladder,
    add_tumours,
    add_vessels,
    draw_object,
    mimic_arterial_liver,
    reverse_contrast,
    transplant,
)
from hepacs_workers.stages.segment.preprocessing import channel_slices

_OBJECT_SHARE = 0.015
_TUMOUR_SHARE = 0.3
_ANYWHERE_SHARE = 0.2
_TRANSPLANT_SHARE = 0.35
_MIN_PARENCHYMA_PIXELS = 150
_POLE_PIXELS = 400


class Batches(torch.utils.data.Dataset):
    """The batch of each step. It depends on the seed and the step alone, so a resumed run sees the same."""

    def __init__(self, cases: list[PreparedCase], recipe: TrainingConfig) -> None:
        self._cases = cases
        self._recipe = recipe
        self._liver_areas = [np.count_nonzero(case.labels, axis=(1, 2)) for case in cases]
        self._tumour_areas = [np.count_nonzero(case.labels == TUMOUR, axis=(1, 2)) for case in cases]
        # A patient who was scanned five times is still one patient.
        scans = Counter(case.patient for case in cases)
        self._weights = np.array([1 / scans[case.patient] for case in cases])
        # The fourth root keeps a few huge tumours from crowding out the rest.
        burden = [
            area.sum() * case.grid.voxel_ml for area, case in zip(self._tumour_areas, cases, strict=True)
        ]
        self._tumour_weights = self._weights * np.array(burden) ** 0.25
        self._has_tumours = any(burden)

    def __getitem__(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        recipe = self._recipe
        chance = Chance(
            np.random.default_rng([recipe.seed, step]), recipe.crop, recipe.preprocessing.pixel_mm
        )
        images, labels = zip(*(self._example(chance) for _ in range(recipe.batch)), strict=True)
        return torch.from_numpy(np.stack(images, dtype=np.float32)), torch.from_numpy(np.stack(labels))

    def _example(self, chance: Chance) -> tuple[Slab, NDArray[np.uint8]]:
        if chance.happens(_OBJECT_SHARE):
            image = vary_appearance(draw_object(chance), chance, is_ct=True)
            return image, np.zeros(image.shape[1:], np.uint8)
        case, index, centre = self._choose(chance, self._has_tumours and chance.happens(_TUMOUR_SHARE))
        crop = self._cut(case, index, centre, chance, chance.scale(0.8, 1.25))
        if crop.parenchyma.sum() > _MIN_PARENCHYMA_PIXELS:
            has_tumour = crop.tumour[1].any()
            if has_tumour and chance.happens(0.6):
                crop.make_headroom(chance)
                # A negative strength only fades the tumour.
                strength = chance.between(0.5, 1.4) if chance.happens(0.65) else chance.between(-0.8, -0.45)
                crop.image = reverse_contrast(crop.image, crop.tumour, crop.liver_level, strength)
            mimic_arterial_liver(crop, chance)
            if chance.happens(0.2):
                add_vessels(crop, chance)
            if chance.happens(self._recipe.synthetic_share * (0.4 if has_tumour else 1)):
                if self._has_tumours and chance.happens(_TRANSPLANT_SHARE):
                    donor = self._cut(*self._choose(chance, on_tumour=True), chance, chance.scale(0.55, 1.7))
                    transplant(crop, donor, chance)
                else:
                    add_tumours(crop, chance)
            if chance.happens(0.07):
                add_gallbladder(crop, chance)
        labels = np.where(crop.tumour[1] > 0.5, TUMOUR, LIVER * (crop.liver[1] > 0.5)).astype(np.uint8)
        return vary_appearance(crop.image, chance, is_ct=case.image.modality == "CT"), labels

    def _choose(self, chance: Chance, on_tumour: bool) -> tuple[PreparedCase, int, NDArray[np.float64]]:
        """A case, one of its slices, and the (row, column) on which to centre the crop."""
        number = _draw(self._tumour_weights if on_tumour else self._weights, chance)
        case, areas = self._cases[number], (self._tumour_areas if on_tumour else self._liver_areas)[number]
        if not on_tumour and (not areas.any() or chance.happens(_ANYWHERE_SHARE / (1 - _TUMOUR_SHARE))):
            # Other organs, favouring the slices beyond the liver, and its poles, which pass for nodules.
            index = _draw(np.select([areas == 0, areas < _POLE_PIXELS], [4.0, 12.0], 1.0), chance)
            return case, index, chance.generator.uniform(0.3, 0.7, 2) * case.grid.shape[1:]
        index = _draw(areas ** (0.5 if on_tumour else 0.25), chance)
        target = chance.pixel_of(case.labels[index] >= (TUMOUR if on_tumour else LIVER))
        middle = np.array(case.grid.shape[1:]) / 2
        jitter = chance.generator.normal(0, 0.08 * chance.size, 2)
        return case, index, middle + 0.55 * (target - middle) + jitter

    def _cut(
        self, case: PreparedCase, index: int, centre: NDArray[np.float64], chance: Chance, zoom: float
    ) -> Crop:
        """Scale, rotate and warp three slices about `centre`."""
        settings = self._recipe.preprocessing
        spread = chance.scale(1.6, 2.6) if chance.happens(0.12) else chance.scale(0.6, 1.5)
        slices = channel_slices(np.array([index]), case.grid, settings, spread)[0]
        if chance.happens(0.2):
            slices = slices[::-1]
        labels = case.labels[slices]
        planes = np.concatenate(
            [case.image.voxels[slices], labels >= LIVER, labels == TUMOUR], dtype=np.float32
        )

        offsets = np.arange(chance.size, dtype=np.float32) - (chance.size - 1) / 2
        stretch = chance.scale(0.9, 1.11)
        across, down = offsets * zoom * stretch, offsets[:, None] * zoom / stretch
        angle = float(chance.generator.normal(0, 0.2))
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        warp = chance.between(0, 8) / chance.pixel_mm
        columns = across * cosine - down * sine + warp * chance.field(64)[0] + float(centre[1])
        rows = across * sine + down * cosine + warp * chance.field(64)[0] + float(centre[0])
        height, width = case.grid.shape[1:]
        grid = np.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], axis=-1)
        cut = functional.grid_sample(
            torch.from_numpy(planes)[None], torch.from_numpy(grid)[None], align_corners=False
        )[0].numpy()
        gap_mm = float(np.ptp(slices) / 2 * case.grid.spacing[2])
        return Crop(cut[:3], cut[3:6], cut[6:], gap_mm)


def _draw(weights: NDArray[np.floating], chance: Chance) -> int:
    return int(chance.generator.choice(len(weights), p=weights / weights.sum()))
