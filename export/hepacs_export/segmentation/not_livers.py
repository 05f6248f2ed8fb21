"""Drawing what holds no liver: heads, limbs, bottles and noise."""

import numpy as np

from hepacs_export.segmentation.fields import Chance, Slab, ramp


def draw_no_liver(chance: Chance) -> Slab:
    """On the scale of a windowed CT. Some are as bright as liver, which levelling can make them."""
    return (_object, _head, _limbs)[chance.generator.integers(3)](chance)


def _somewhere(chance: Chance) -> tuple[int, int]:
    row, column = (round(chance.between(0.3, 0.7) * chance.size) for _ in range(2))
    return row, column


def _object(chance: Chance) -> Slab:
    """Something that is no patient: noise, or a bottle or shell filled evenly or with a texture."""
    texture = chance.between(0.2, 0.8) + chance.scale(0.01, 0.4) * chance.field(chance.scale(0.5, 20))
    if chance.happens(0.3):
        return texture
    across, down = chance.coordinates(_somewhere(chance))
    power = 2 if chance.happens(0.75) else 6
    distance = (np.abs(across) ** power + np.abs(down * chance.between(1, 1.4)) ** power) ** (1 / power)
    depth = chance.between(35, 110) - distance
    shell = ramp(chance.between(2, 9) - depth, 2) if chance.happens(0.5) else 0
    return ramp(depth, 2) * (texture + shell * (chance.between(0, 1.3) - texture))


def _head(chance: Chance) -> Slab:
    across, down = chance.coordinates(_somewhere(chance))
    radius = chance.between(45, 80)
    depth = radius - np.hypot(across, down / chance.between(1.1, 1.3)) + chance.field(40)
    folds = np.abs(chance.field(chance.scale(5, 10)))
    cortex = ramp(chance.between(10, 25) - depth, 10)
    brain = 1 + chance.between(-0.25, 0.15) * ramp(0.7 - folds, 0.6) * cortex
    ventricles = ramp(chance.between(-5, 8) - np.hypot(np.abs(across) - 11, down / 3.5) + chance.field(9), 2)
    fluid = np.maximum(ventricles, chance.between(0, 1) * ramp(0.15 - folds, 0.25) * cortex)
    brain = chance.between(0.33, 0.7) * (brain + fluid * (chance.scale(0.3, 1.6) - brain))
    thickness = chance.between(4, 9)
    skull, scalp = (1.3 if chance.happens(0.7) else 0.08), chance.between(0.1, 0.7)
    head = scalp + ramp(depth + thickness, 1.5) * (skull - scalp) + ramp(depth, 1.5) * (brain - skull)
    return ramp(depth + thickness + chance.between(2, 6), 1.5) * head + _noise(chance, depth)


def _limbs(chance: Chance) -> Slab:
    """One or two thighs: bellies of muscle with fat between them, around a bone."""
    row, column = _somewhere(chance)
    radius, muscle = chance.between(40, 85), chance.between(0.4, 0.7)
    limbs = np.zeros((3, chance.size, chance.size), np.float32)
    for side in range(chance.generator.integers(1, 3)):
        apart = round(side * chance.sign() * (2 * radius + 35) / chance.pixel_mm)
        across, down = chance.coordinates((row, column + apart))
        depth = radius - np.hypot(across, down / chance.between(1, 1.2)) + 4 * chance.field(35)[1]
        septa = ramp(chance.between(0, 0.15) - np.abs(chance.field(chance.scale(16, 40))[1]), 0.15)
        shaft = chance.between(12, 17) - np.hypot(across - chance.between(0, 0.35) * radius, down)
        flesh = muscle * ramp(depth, 2) * (1 - chance.between(0.2, 1) * septa)
        skin = 0.4 * ramp(1 - np.abs(depth + chance.between(4, 16)), 1.5)
        bone = 1.3 * ramp(6 - shaft, 2)
        limbs += flesh + skin + ramp(shaft, 2) * (bone - flesh) + _noise(chance, depth)
    return limbs


def _noise(chance: Chance, depth: Slab) -> Slab:
    return chance.scale(0.01, 0.05) * chance.ct_noise() * ramp(depth, 2)
