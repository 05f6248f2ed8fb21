"""Drawing the looks of arterial-phase HCC, and of what mimics it, into real livers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepacs_export.segmentation.fields import Chance, Slab, blur, ramp


@dataclass
class Crop:
    """A training example as it is being made. `liver` includes `tumour`; both run from 0 to 1."""

    image: Slab
    liver: Slab
    tumour: Slab
    gap_mm: float

    @property
    def parenchyma(self) -> NDArray[np.bool_]:
        """The tumour-free liver of the middle slice."""
        return self.liver[1] - self.tumour[1] > 0.9

    @property
    def liver_level(self) -> float:
        return float(np.median(self.image[1][self.parenchyma]))

    def make_headroom(self, chance: Chance) -> None:
        """Dim a liver so near the top of the CT window that a brighter tumour would not show."""
        if (level := self.liver_level) > 0.68:
            self.image *= chance.between(0.5, 0.68) / level


def reverse_contrast(image: Slab, tumour: Slab, liver_level: float, strength: float = 1.0) -> Slab:
    """Mirror the tumours' values about the liver's, so that dark ones turn bright."""
    return image + blur(tumour, 0.7) * (1 + strength) * (liver_level - blur(image, 0.8))


def mimic_arterial_liver(crop: Crop, chance: Chance) -> None:
    """Changes that are not tumour: veins yet to fill, patchy perfusion, a liver that lags other organs."""
    level = crop.liver_level
    inside = blur(crop.liver, 1.0)
    if chance.happens(0.25):
        veins = np.maximum(blur(crop.image, 0.8) - level - 0.04, 0)
        crop.image -= chance.between(0.8, 2.0) * veins * inside**3 * (1 - crop.tumour)
    if chance.happens(0.3):
        crop.image += chance.between(0.01, 0.045) * chance.field(chance.scale(15, 70)) * inside
    if chance.happens(0.1):
        across, down = _coordinates(chance, chance.pixel_of(crop.parenchyma))
        wedge = ramp(across - chance.between(0, 2) * np.abs(down) + 4 * chance.field(15), chance.scale(8, 40))
        crop.image += chance.sign(0.7) * chance.between(0.03, 0.1) * wedge * inside
    if chance.happens(0.25):
        crop.image *= 1 + chance.between(-0.35, 0.15) * inside


def add_tumours(crop: Crop, chance: Chance) -> None:
    """One tumour, at times with satellites or further nodules of the same look."""
    crop.make_headroom(chance)
    parenchyma = crop.parenchyma
    smooth = blur(crop.image, 1.0)
    noise = 1.6 * float(np.median(np.abs(crop.image[1] - smooth[1])[parenchyma]))
    level = crop.liver_level
    room_mm = float(np.sqrt(parenchyma.sum() / np.pi)) * chance.pixel_mm
    radius = min(chance.scale(4.5, 20) if chance.happens(0.48) else chance.between(18, 70), 1.25 * room_mm)
    site = chance.pixel_of(parenchyma)
    depth = _depth(crop, chance, site, radius)
    if chance.happens(0.5 if radius < 12 else 0.3):
        nearby = parenchyma & (depth[1] < -3) & (depth[1] > -(22 if chance.happens(0.35) else 200))
        for _ in range(chance.generator.integers(1, 5) if nearby.any() else 0):
            nodule = _depth(crop, chance, chance.pixel_of(nearby), chance.scale(3.5, 12))
            depth = np.maximum(depth, nodule)

    # Most tumours stop at the liver's surface; some bulge through it.
    reach = ramp(blur(crop.liver, 4.0) - 0.12, 0.1) if radius > 18 and chance.happens(0.15) else crop.liver
    weight = ramp(depth, chance.scale(1.5, 3 + radius / 4)) * reach * (1 - crop.tumour)
    look = level + _enhancement(chance, depth, radius, noise) + noise * chance.field(chance.scale(0.7, 1.6))
    kept = chance.between(0, 0.6) if radius < 20 else chance.between(0, 0.25)
    crop.image += weight * (look + kept * (crop.image - level) * crop.liver - crop.image)
    crop.tumour = np.maximum(crop.tumour, ramp(depth, 1.0) * reach)
    crop.liver = np.maximum(crop.liver, crop.tumour)


def transplant(crop: Crop, donor: Crop, chance: Chance) -> None:
    """Another patient's tumours, with their own shapes and texture, at a new place and contrast."""
    inside = donor.tumour[1] > 0.5
    is_whole = inside.sum() == inside[1:-1, 1:-1].sum()
    if not (inside.any() and is_whole and donor.parenchyma.any()):
        return
    crop.make_headroom(chance)
    smooth = blur(donor.image, 0.8)
    contrast = smooth - donor.liver_level
    gain = chance.sign() * chance.scale(0.08, 0.35) / max(float(np.abs(contrast[1][inside]).mean()), 0.1)
    look = gain * contrast + (donor.image - smooth) * chance.between(0.4, 1)
    # The margin comes along, since a seam at the very outline would give the outline away.
    margin = ramp(blur(donor.tumour, 2.0) - 0.15, 0.25) * blur(donor.liver, 1.0) ** 4
    graft = np.stack([look, np.maximum(margin, donor.tumour), donor.tumour])[..., :: chance.sign()]
    shift = np.subtract(chance.pixel_of(crop.parenchyma), chance.pixel_of(graft[2, 1] > 0.5))
    look, weight, tumour = np.roll(graft, shift, axis=(2, 3))
    crop.image += weight * crop.liver * (1 - crop.tumour) * (crop.liver_level + look - crop.image)
    crop.tumour = np.maximum(crop.tumour, tumour * crop.liver)


def add_vessels(crop: Crop, chance: Chance) -> None:
    """Bright or dark tubes. Cut across, one differs from a nodule only by running on to the next slice."""
    contrast = chance.sign(0.45) * chance.between(0.08, 0.3)
    parenchyma = crop.parenchyma
    for _ in range(chance.generator.integers(1, 4)):
        across, down = _coordinates(chance, chance.pixel_of(parenchyma))
        heights = crop.gap_mm * np.array([-1, 0, 1], np.float32)[:, None, None]
        slope = chance.between(0.15, 1.4)
        aside = across * float(np.sin(slope)) - heights * float(np.cos(slope))
        tube = ramp(chance.between(2, 5.5) - np.hypot(aside, down), chance.between(1.5, 3.5))
        crop.image += contrast * tube * crop.liver * (1 - crop.tumour)


def add_gallbladder(crop: Crop, chance: Chance) -> None:
    """A smooth sac with a thin wall that dents the liver's inner edge. It is neither liver nor tumour."""
    outside = np.roll(crop.liver[1], (-3, -3), axis=(0, 1)) < 0.1
    edge = crop.parenchyma & outside & np.roll(crop.parenchyma, 14, axis=1)
    if not edge.any():
        return
    row, column = chance.pixel_of(edge)
    across, down = _coordinates(chance, (row + 3, column + 3))
    radius = chance.between(8, 19)
    depth = radius - np.hypot(across / chance.between(1, 1.7), down) + chance.field(25)
    fluid = crop.liver_level * (chance.between(0.3, 0.7) if chance.happens(0.85) else chance.between(1.3, 2))
    wall = crop.liver_level * chance.between(0.8, 1.25)
    look = wall + (fluid - wall) * ramp(depth - chance.between(1, 3), chance.scale(1.5, 6))
    sac = ramp(depth, 2) * (1 - crop.tumour)
    crop.image += sac * (look + chance.between(0.01, 0.06) * chance.field(1) - crop.image)
    crop.liver *= 1 - sac


def draw_object(chance: Chance) -> Slab:
    """Something that is no patient: noise, or a bottle or shell filled evenly or with a texture."""
    texture = chance.between(0.2, 0.8) + chance.scale(0.01, 0.4) * chance.field(chance.scale(0.5, 20))
    if chance.happens(0.3):
        return texture
    row, column = (round(chance.between(0.3, 0.7) * chance.size) for _ in range(2))
    across, down = _coordinates(chance, (row, column))
    power = 2 if chance.happens(0.75) else 6
    distance = (np.abs(across) ** power + np.abs(down * chance.between(1, 1.4)) ** power) ** (1 / power)
    depth = chance.between(35, 110) - distance
    shell = ramp(chance.between(2, 9) - depth, 2) if chance.happens(0.5) else 0
    return ramp(depth, 2) * (texture + shell * (chance.between(0, 1.3) - texture))


def _coordinates(chance: Chance, centre: tuple[int, int]) -> tuple[Slab, Slab]:
    """Millimetres from `centre` along two axes at a random angle."""
    positions = np.arange(chance.size, dtype=np.float32)
    down, across = (positions[:, None] - centre[0]), (positions - centre[1])
    angle = chance.between(0, 2 * np.pi)
    cosine, sine = chance.pixel_mm * float(np.cos(angle)), chance.pixel_mm * float(np.sin(angle))
    return across * cosine + down * sine, down * cosine - across * sine


def _depth(crop: Crop, chance: Chance, centre: tuple[int, int], radius: float) -> Slab:
    """Roughly the millimetres inside a lobulated ellipsoid; negative outside."""
    across, down = _coordinates(chance, centre)
    oval = chance.scale(1, 1.25)
    heights = crop.gap_mm * np.array([-1, 0, 1], np.float32) + radius * chance.between(-0.75, 0.75)
    distance = np.sqrt((across * oval) ** 2 + (down / oval) ** 2 + heights[:, None, None] ** 2)
    lobes = chance.between(0.02, 0.2) * chance.field(0.8 * radius)
    return radius - distance + radius * (lobes + chance.between(0, 0.06) * chance.field(0.3 * radius))


def _enhancement(chance: Chance, depth: Slab, radius: float, noise: float) -> Slab:
    """How much brighter than the liver each point of the tumour is."""
    contrast = chance.sign(0.55) * chance.scale(max(0.08, noise * (0.6 + 6 / radius)), 0.42)
    large = radius > 16
    mosaic, rim = chance.happens(0.7 if large else 0.2), chance.happens(0.4 if large else 0.1)
    if large and mosaic and chance.happens(0.4):
        contrast *= 0.4  # Seen by its texture and rim more than by its level.
    look: Slab = contrast + chance.between(0, 0.035) * chance.field(chance.scale(3, 12))
    if mosaic:
        nodules = chance.field(chance.scale(4, 6 + radius / 2))
        look += chance.between(0.03, 0.13) * np.clip(nodules * chance.scale(0.7, 3), -1.3, 1.3)
        look += chance.between(0, 0.07) * chance.field(chance.scale(2.5, 5))
    if large and chance.happens(0.3):
        arteries = ramp(0.12 - np.abs(chance.field(chance.scale(8, 16))), 0.2) * ramp(chance.field(10), 1)
        look += chance.between(0.1, 0.4) * arteries
    # In a faint small tumour, a dark core would be all that shows, and teach the network to overreach.
    if chance.happens(0.5 if large else 0.15 * (contrast > 0.15)):
        core = depth - radius * (chance.between(0.2, 0.65) + 0.18 * chance.field(radius / 2))
        look += ramp(core, chance.scale(2, 14)) * (-chance.between(0.1, 0.4) - look) * chance.between(0.6, 1)
    if rim:
        thickness = chance.between(1.5, 3 + radius / 8) * (1 + 0.35 * chance.field(15))
        shade = chance.sign(0.75) * chance.between(0.1, 0.3) * (1 + 0.35 * chance.field(20))
        look += ramp(thickness - depth, 2.5) * (shade - look)
    return look
