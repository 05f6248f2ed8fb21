"""Random changes of contrast and image quality, so that what is learnt on CT carries over to MR."""

import numpy as np

from hepacs_export.segmentation.fields import Chance, Slab, blur, ramp
from hepacs_workers.stages.segment.levelling import Levelling

CT_SHARE = 0.68
"""Of the crops from CT. The rest are made to look like MR."""


def vary_ct(image: Slab, chance: Chance, noise: float, levelling: Levelling | None) -> Slab:
    """Still a CT, with another dose and timing of contrast. `noise` is what it has already."""
    # The search for the liver comes before levelling, so some crops go without it.
    if levelling and chance.happens(0.12):
        image, levelling = image * chance.scale(0.62, 1.5), None
    else:
        image = image * (chance.scale(0.9, 1.11) if levelling else chance.scale(0.8, 1.18))
    image = image + chance.between(-0.06, 0.05) * ramp(image - 0.1, 0.2)
    if chance.happens(0.15):
        image = _thicken(image, chance)
    if chance.happens(0.5):
        added = chance.scale(0.02, 0.11)
        image = image + added * chance.ct_noise() * ramp(image - 0.03, 0.15)
        noise = float(np.hypot(noise, added))
    smoothing = (
        levelling.smoothing_pixels(noise, chance.pixel_mm) * chance.scale(0.6, 1.25) if levelling else 0
    )
    image = np.clip(image, 0, 1)
    return blur(image, smoothing) if smoothing > 0.3 else image


def vary_mr(image: Slab, chance: Chance, is_ct: bool) -> Slab:
    """An MR from another scanner and sequence, or a CT made to look like one."""
    if is_ct:
        image = _like_mr(np.clip(image, 0, 1.3), chance)
    if chance.happens(0.5):
        image = _bend(image, chance)
    shading = np.exp(chance.between(0, 0.2) * chance.field(chance.scale(50, 130)))
    image = image * shading * chance.scale(0.75, 1.5 if is_ct else 1.3)
    if chance.happens(0.15):
        shift, axis = chance.generator.integers(3, 30), chance.generator.integers(1, 3)
        image += chance.between(0.04, 0.18) * (np.roll(image, shift, axis) - image)  # A breathing ghost.
    return np.clip(_degrade(image, chance), 0, 1.5)


def _like_mr(image: Slab, chance: Chance) -> Slab:
    """Fat-suppressed T1: fat is grey, not black, bone is dark, and there is less noise."""
    # Fat and air are both 0 in a windowed CT, so fat is taken to be whatever lies near other tissue.
    reach, least = (
        (20.0, chance.between(0.03, 0.2)) if chance.happens(0.5) else (9.0, chance.between(0.05, 0.35))
    )
    nearness = blur(ramp(image[1] - 0.15, 0.1), reach) - least
    near_tissue = ramp(nearness, 0.02)
    if chance.happens(0.4):
        near_tissue *= 1 + chance.between(0, 0.7) * np.exp(-np.abs(nearness) / 0.08)  # Close to the coil.
    if chance.happens(0.4):
        bone = ramp(blur(image, 0.7) - 0.95, 0.08) * ramp(chance.field(60) + 0.5, 0.5)
        image = image * (1 - chance.between(0.3, 0.8) * bone)
    texture = 1 + chance.between(0.02, 0.15) * chance.field(chance.scale(4, 30))
    fat = chance.between(0, 0.45) * near_tissue * texture
    image = fat + image * (chance.between(0.65, 1.05) - fat)
    return blur(image, chance.between(0.4, 1.0))


def _bend(image: Slab, chance: Chance) -> Slab:
    """A random smooth curve through zero, which at times turns back on itself."""
    strength = 0.14 if chance.happens(0.15) else 0.05
    return image + strength * chance.between(-1, 1) * np.sin(image * chance.between(4, 10))


def _thicken(image: Slab, chance: Chance) -> Slab:
    return image + chance.between(0.2, 0.9) * (image.mean(axis=0) - image)


def _degrade(image: Slab, chance: Chance) -> Slab:
    if chance.happens(0.15):
        image = _thicken(image, chance)
    if chance.happens(0.25):
        image = blur(image, chance.between(0.4, 1.1))
    if chance.happens(0.35):
        image = image + chance.scale(0.01, 0.06) * chance.field(chance.scale(0.5, 2)) * ramp(image, 0.3)
    return image
