"""Where the contrast agent is, and so which phase an image shows.

The agent reaches the aorta first, then the spleen and kidneys, the portal vein, and last the liver and its
hepatic veins. An image is arterial while the aorta far outshines the liver and the hepatic veins do not.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hepacs.domain.result import Modality
from hepacs.imaging.boxes import bounding_box, corner, grown
from hepacs.imaging.volume import LIVER, Volume
from hepacs_workers.stages.phases.aorta import Aorta
from hepacs_workers.stages.phases.overview import PIXEL_MM


class Appearance(Enum):
    UNENHANCED = "unenhanced or delayed"
    EARLY_ARTERIAL = "early arterial"
    LATE_ARTERIAL = "late arterial"
    DOUBTFUL = "possibly arterial"
    VENOUS = "portal venous or later"

    @property
    def is_arterial(self) -> bool:
        return self in (Appearance.EARLY_ARTERIAL, Appearance.LATE_ARTERIAL)


@dataclass(frozen=True)
class _Excess:
    """Levels of the aorta's excess over the liver: HU on CT, multiples of the liver's signal on MR."""

    faint: float
    possible: float
    arterial: float
    beyond_venous: float
    unnatural: float
    """Reached when the tissues' own signal has been subtracted."""


_LEVELS: dict[Modality, _Excess] = {
    "CT": _Excess(25, 75, 110, 190, 1500),
    "MR": _Excess(0.1, 0.5, 1.1, 2.0, 6.0),
}
# Shares of the aorta's excess. Once the agent has mixed, large veins are about as bright as the aorta.
_VEINS_DARK, _VEINS_FILLED = 0.35, 0.5
_ARRIVED = 0.15
_LIVER_FILLED = 0.42
_PLAIN_LIVER_HU, _BONE_HU = 58, 250
_STANDS_OUT = 0.2
_SEEN_SHARE = 0.4
"""Of the liver's slices, in which the aorta must stand out."""
_MIN_CORE_ML = 30
_MARGIN_MM = 7.5


@dataclass(frozen=True)
class Enhancement:
    """Each structure's excess over the liver: in HU on CT, and in multiples of the liver's signal on MR."""

    modality: Modality
    liver: float
    """Its own value."""
    aorta: float
    """0 if no enhanced aorta stands out."""
    upper_aorta: float
    """At the level of the hepatic veins, which a slow CT passes seconds before or after the rest."""
    portal_veins: float
    hepatic_veins: float
    spleen_or_kidney: float

    @property
    def _hepatic_share(self) -> float:
        return self.hepatic_veins / (self.upper_aorta if self.upper_aorta > 0 else self.aorta)

    @property
    def looks_subtracted(self) -> bool:
        return self.aorta >= _LEVELS[self.modality].unnatural

    @property
    def appearance(self) -> Appearance:
        levels = _LEVELS[self.modality]
        if self.aorta < levels.faint:
            # On MR, noise alone lifts the brightest voxels of the liver this far.
            filled = self.modality == "CT" and self.hepatic_veins > levels.faint
            return Appearance.VENOUS if filled else Appearance.UNENHANCED
        veins = self._hepatic_share
        arrived = max(self.portal_veins, self.spleen_or_kidney) >= _ARRIVED * min(
            self.aorta, levels.beyond_venous * 1.5
        )
        # Only CT shows by how much the liver itself has enhanced, which it does from the portal vein.
        perfused = self.modality == "CT" and self.liver - _PLAIN_LIVER_HU > _LIVER_FILLED * self.aorta
        if self.aorta >= levels.beyond_venous:
            if veins >= _VEINS_FILLED or perfused or self.looks_subtracted:
                return Appearance.DOUBTFUL
            return Appearance.LATE_ARTERIAL if arrived else Appearance.EARLY_ARTERIAL
        # A lesser aorta counts only if the organs that it feeds bear it out.
        if self.aorta >= levels.arterial and veins < _VEINS_DARK and arrived and not perfused:
            return Appearance.LATE_ARTERIAL
        possible = self.aorta >= (levels.arterial if perfused else levels.possible)
        return Appearance.DOUBTFUL if possible and veins < _VEINS_FILLED else Appearance.VENOUS

    def __str__(self) -> str:
        if self.aorta < _LEVELS[self.modality].faint:
            return "the aorta is hardly brighter than the liver"
        aorta = (
            f"{self.aorta:.0f} HU above"
            if self.modality == "CT"
            else f"{1 + self.aorta:.1f} times as bright as"
        )
        shares = (self._hepatic_share, self.portal_veins / self.aorta, self.spleen_or_kidney / self.aorta)
        hepatic, portal, organs = (f"{max(share, 0):.0%}" for share in shares)
        return (
            f"the aorta is {aorta} the liver; of that excess the hepatic veins have {hepatic}, "
            f"the portal veins {portal} and the spleen or kidney {organs}"
        )


def measure(view: Volume, aorta: Aorta, labels: NDArray[np.uint8]) -> Enhancement | None:
    """From a survey and the liver's labels on it. None if it shows too little of the liver."""
    core = _core(labels)
    box = bounding_box(core)
    if not box or np.count_nonzero(core) * view.geometry.voxel_ml < _MIN_CORE_ML:
        return None
    box = grown(box, (0, 2, 2), core.shape)  # as far as the smoothing reaches
    slices, rows, columns = np.nonzero(core[box]) + corner(box)[:, None]
    values = ndimage.gaussian_filter(view.voxels[box], (0, 0.8, 0.8), radius=2)[core[box]]
    usual = _parenchyma(view.voxels, core)[slices, rows // 4, columns // 4]
    # Coils shade an MR image, so the aorta is compared with the liver nearest to it.
    distance = np.hypot(rows - aorta.rows[slices], columns - aorta.columns[slices])
    liver = np.median(values[distance <= np.quantile(distance, 0.25 if view.modality == "MR" else 1)])

    def excess(value: NDArray | np.floating, over: NDArray | np.floating) -> NDArray:
        return np.subtract(value, over) / (np.maximum(over, 1e-6) if view.modality == "MR" else 1)

    def lumen_at(levels: NDArray[np.intp]) -> np.floating:
        lumen = aorta.lumen[levels]
        seen = aorta.standing_out[levels] > np.maximum(_STANDS_OUT * (lumen - liver), 0)
        return np.median(lumen[seen]) if seen.mean() >= _SEEN_SHARE else liver

    levels = np.unique(slices)
    # The hepatic veins are the large vessels of the upper liver, and the portal veins those below.
    upper = slices >= np.quantile(slices, 0.6)
    vessels = excess(values, usual)
    return Enhancement(
        view.modality,
        liver=float(liver),
        aorta=float(excess(lumen_at(levels), liver)),
        upper_aorta=float(excess(lumen_at(np.unique(slices[upper])), liver)),
        portal_veins=float(np.quantile(vessels[slices <= np.quantile(slices, 0.6)], 0.995)),
        hepatic_veins=float(np.quantile(vessels[upper], 0.995)),
        spleen_or_kidney=float(excess(_left_flank(view, aorta, levels), liver)),
    )


def _core(labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """The liver away from its edge and tumours, so that a breath between phases moves nothing into it."""
    width = 2 * round(_MARGIN_MM / PIXEL_MM) + 1
    core = labels == LIVER
    if box := bounding_box(core):
        core[box] = ndimage.minimum_filter(core[box], (3, width, width), mode="constant")
    return core


def _parenchyma(voxels: NDArray[np.float32], core: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The liver's local mean, on every fourth row and column."""
    weights = core[:, ::4, ::4].astype(np.float32)
    total, weight = (
        ndimage.gaussian_filter(a, (1, 2.5, 2.5)) for a in (voxels[:, ::4, ::4] * weights, weights)
    )
    return np.where(weight > 1e-3, total / np.maximum(weight, 1e-3), np.median(voxels[core]))


def _left_flank(view: Volume, aorta: Aorta, levels: NDArray[np.intp]) -> np.floating:
    """The value of the brightest 15 mL of solid tissue to the left of and behind the aorta."""
    row, column = int(np.median(aorta.rows[levels])), int(np.median(aorta.columns[levels]))
    behind, near, far = (round(mm / PIXEL_MM) for mm in (80, 35, 130))
    flank = view.voxels[levels, max(row, 0) : row + behind, max(column + near, 0) : column + far]
    count = round(15 / view.geometry.voxel_ml)
    if flank.size <= count:
        return np.float32(0)
    if view.modality == "CT":
        # No organ outshines the aorta: that is bone, or contrast in the gut.
        dense = flank > max(float(np.median(aorta.lumen[levels])), _BONE_HU)
        flank = np.where(ndimage.maximum_filter(dense, (1, 9, 9)), 0, flank)
    # Vessels are thinner than this.
    solid = ndimage.grey_opening(ndimage.uniform_filter(flank, (1, 3, 3)), (1, 9, 9))
    return np.partition(solid, -count, axis=None)[-count]
