"""The phantom's upper abdomen. Millimetres; x runs to the patient's left, y to the back and z to the head."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepacs.imaging.volume import Geometry
from hepacs_workers.phantom.canvas import LabelCanvas, oval
from hepacs_workers.phantom.tissues import Tissue

# fmt: off
_LIVER: dict[int, ArrayLike] = {
    83: oval(-68, -4, 6, 6, 13),
    74: oval(-68, -4, 33, 36, 13),
    56: (-121, 0, -108, -42, -72, -64, -35, -64, -10, -54, 0, -40, -6, -24, -12, -12, -16, 4, -30, 22,
         -45, 42, -72, 56, -106, 42),
    32: (-132, 0, -117, -50, -75, -79, -20, -87, 30, -80, 68, -56, 42, -38, 12, -24, -4, -4, -22, 22, -42, 56,
         -76, 73, -116, 52),
    8: (-135, 0, -120, -52, -76, -83, -18, -91, 30, -86, 58, -70, 28, -50, -4, -34, -6, -6, -30, 20, -44, 58,
        -78, 75, -119, 54),
    -16: (-135, 0, -120, -52, -80, -81, -30, -90, 8, -89, 26, -80, 0, -62, -40, -42, -42, -12, -42, 16,
          -58, 38, -84, 68, -120, 52),
    -42: (-134, 0, -122, -46, -98, -70, -76, -78, -62, -72, -60, -58, -66, -44, -70, -28, -72, -10, -78, 8,
          -92, 28, -104, 52, -124, 42),
    -68: (-132, 2, -127, -24, -119, -42, -111, -48, -103, -44, -99, -35, -98, -25, -98, -14, -100, -2,
          -104, 10, -110, 22, -117, 32, -127, 24),
    -86: oval(-123, -4, 5, 10, 13),
}
_SPLEEN: dict[int, ArrayLike] = {
    52: oval(92, 42, 6, 6, 7),
    36: (62, 52, 84, 36, 104, 8, 122, 6, 122, 36, 102, 62, 72, 68),
    6: (58, 64, 90, 44, 108, 4, 130, -4, 129, 36, 106, 66, 72, 76),
    -24: (96, 58, 108, 36, 116, 10, 131, 2, 131, 28, 119, 52, 104, 63),
    -46: oval(123, 22, 4, 8, 7),
}
# fmt: on
_PORTAL_BRANCHES = (
    ((-36, -20, -4, 5.5), (-60, -6, 2, 4.5), (-84, 26, 4, 3), (-100, 50, 14, 1.2)),
    ((-56, -10, 2, 4), (-82, -34, 12, 3), (-98, -46, 38, 1.2)),
    ((-62, -4, 0, 3.5), (-96, -12, -22, 2.5), (-118, -8, -58, 1.2)),
    ((-80, 20, 2, 3), (-74, 44, 24, 2), (-82, 48, 46, 1.2)),
    ((-84, 26, 2, 2.5), (-108, 30, -16, 1.8), (-118, 30, -36, 1.2)),
    ((-36, -20, -4, 5), (-28, -42, 12, 4.5), (-18, -62, 12, 3.5), (28, -68, 20, 1.2)),
    ((-24, -52, 12, 3), (10, -48, 28, 2.2), (48, -58, 32, 1.2)),
    ((-22, -58, 12, 2.5), (-48, -68, 8, 1.8), (-72, -68, -14, 1.2)),
)
_HEPATIC_VEINS = (
    ((-26, 6, 54, 5), (-62, 18, 42, 4.2), (-100, 12, 8, 3), (-118, 10, -30, 1.2)),
    ((-24, 2, 54, 4.5), (-44, -28, 40, 3.8), (-66, -48, 10, 2.6), (-92, -54, -26, 1.2)),
    ((-22, 0, 54, 4), (-10, -36, 42, 3), (22, -66, 30, 1.2)),
    ((-62, 18, 42, 2.5), (-88, -6, 52, 1.8), (-100, -18, 50, 1.2)),
)


def draw_abdomen(geometry: Geometry, rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Each voxel's tissue, and which voxels are liver, its vessels included."""
    warp = rng.uniform(-1, 1, (2, 2)) * [[np.pi], [1]]
    body, vessels = LabelCanvas(geometry, warp), LabelCanvas(geometry, warp)
    _body_wall(body, fat=rng.uniform(10, 18))
    _chest(body)
    _gut(body, rng)
    _kidneys(body)
    body.loft(Tissue.SPLEEN, _SPLEEN)
    body.tube(Tissue.PORTAL_VEIN, (92, 36, 0, 3), (50, 4, -22, 4), (-6, -24, -34, 6), (-36, -20, -4, 6))
    body.loft(Tissue.LIVER, _LIVER)
    for tissue, margin in ((Tissue.FAT, 6), (Tissue.GUT_WALL, 2), (Tissue.FLUID, 0)):  # the gallbladder
        body.ellipsoid(tissue, (-46, -46, -50), (10 + margin, 18 + margin, 15 + margin), 25)
    _great_vessels(body)
    _skeleton(body)
    for branch in _PORTAL_BRANCHES:
        vessels.tube(Tissue.PORTAL_VEIN, *branch)
    for vein in _HEPATIC_VEINS:
        vessels.tube(Tissue.HEPATIC_VEIN, *vein)
    tissues, veins = body.labels(), vessels.labels()
    liver = tissues == Tissue.LIVER
    np.copyto(tissues, veins, where=liver & (veins > 0))
    return tissues, liver


def _body_wall(body: LabelCanvas, fat: float) -> None:
    for index, _ in body.between(-np.inf, np.inf):
        body.polygon(Tissue.MUSCLE, index, oval(0, 2, 152 + fat, 112 + fat, 72, 2.5))
        body.polygon(Tissue.FAT, index, oval(0, 2, 150.5 + fat, 110.5 + fat, 72, 2.5))
        body.polygon(Tissue.MUSCLE, index, oval(0, -2, 152, 104, 72, 2.5))
        body.polygon(Tissue.FAT, index, oval(0, -6, 139, 89, 72, 2.5))
        for side in (-1, 1):
            body.ellipse(Tissue.FAT, index, (side * 34, 88), (32, 21), side * -8)
            body.ellipse(Tissue.MUSCLE, index, (side * 32, 88), (29, 19), side * -8)


def _chest(body: LabelCanvas) -> None:
    for side in (-1, 1):
        recess, base = oval(side * 72, 74, 22, 3, 12), oval(side * 78, 36, 52, 42, 12)
        whole = oval(side * 72, -4, 62, 80, 12, 2.4)
        body.loft(Tissue.LUNG, {24: recess, 44: base, 62: whole, 200: whole})
    body.ellipsoid(Tissue.FAT, (56, -2, 20), (72, 68, 48))
    body.ellipsoid(Tissue.FAT, (18, -36, 98), (68, 52, 52), -25)
    body.ellipsoid(Tissue.MYOCARDIUM, (20, -38, 100), (60, 43, 44), -25)
    body.ellipsoid(Tissue.ARTERY, (42, -36, 102), (26, 17, 28), -40)
    body.ellipsoid(Tissue.VEIN, (-4, -48, 102), (30, 16, 30), -50)


def _gut(body: LabelCanvas, rng: np.random.Generator) -> None:
    stomach = ((66, 4, 26, 30), (70, -22, 0, 28), (52, -54, -32, 21), (4, -62, -50, 14))
    body.tube(Tissue.GUT_WALL, *stomach)
    body.tube(Tissue.FLUID, *((x, y, z, radius - 6) for x, y, z, radius in stomach))
    body.ellipsoid(Tissue.AIR, (68, -36, -2), (17, 9, 20))
    body.tube(Tissue.PANCREAS, (84, 22, -14, 8), (46, -12, -28, 10), (4, -36, -40, 9), (-22, -22, -62, 14))
    for _ in range(46):
        centre = (rng.uniform(-10, 108), rng.uniform(-66, -12), rng.uniform(-125, -55))
        centre = (centre[0] * rng.choice([1, 1, -0.7]), *centre[1:])
        radius, length, degrees = rng.uniform(8, 12), rng.uniform(11, 20), rng.uniform(0, 180)
        body.ellipsoid(Tissue.FAT, centre, (length + 2, radius + 2, 18), degrees)
        body.ellipsoid(Tissue.GUT_WALL, centre, (length, radius, 16), degrees)
        content = Tissue.AIR if rng.random() < 0.25 else Tissue.FLUID
        body.ellipsoid(content, centre, (length - 5, radius - 4, 11), degrees)


def _kidneys(body: LabelCanvas) -> None:
    for side, z in ((-1, -72), (1, -60)):
        x, y, degrees = side * 66, 44, side * 40
        body.ellipsoid(Tissue.RENAL_CORTEX, (x, y, z), (28, 23, 52), degrees)
        for number, angle in enumerate(np.arange(14) * 2.4):
            rise = 5.4 * number - 35
            reach = 15 * np.sqrt(1 - (rise / 44) ** 2)
            pyramid = (x + reach * np.cos(angle), y + 0.85 * reach * np.sin(angle), z + rise)
            body.ellipsoid(Tissue.RENAL_MEDULLA, pyramid, (7, 7, 12))
        body.ellipsoid(Tissue.FAT, (x - side * 10, y - 8, z), (18, 7, 22), degrees)
        body.tube(Tissue.ARTERY, (12, 14, z + 4, 2.6), (side * 36, 24, z + 2, 2.4), (x, y, z, 2))


def _great_vessels(body: LabelCanvas) -> None:
    for index, z in body.between(-np.inf, np.inf):
        aorta = (np.interp(z, (-100, 20, 110), (8, 15, 25)), np.interp(z, (-100, 20, 110), (11, 17, 36)))
        radius = 11 + z / 70
        body.ellipse(Tissue.FAT, index, aorta, (radius + 3, radius + 3))
        body.ellipse(Tissue.ARTERY, index, aorta, (radius, radius))
        if z < 80:
            body.ellipse(Tissue.VEIN, index, (-23, 9 - max(z, 0) / 12), (12, 9), -25)
        if z > 45:
            body.ellipse(Tissue.GUT_WALL, index, (8, 6 + z / 12), (7, 5))
    body.tube(Tissue.ARTERY, (12, 4, -16, 3.5), (10, -14, -16, 3), (50, -2, -8, 2.5), (94, 32, 8, 2))
    body.tube(Tissue.ARTERY, (10, 2, -40, 3.5), (8, -14, -56, 3.2), (6, -18, -125, 2.5))


def _skeleton(body: LabelCanvas) -> None:
    for index, z in body.between(-np.inf, np.inf):
        size = np.array([19, 16]) * (1 - z / 900)
        for side in (-1, 1):
            if z < -20:
                bulk = min((-20 - z) / 6, 14)
                body.ellipse(Tissue.MUSCLE, index, (side * (21 + bulk), 52), (bulk, 1.2 * bulk))
            _ribs(body, index, z, side)
        body.ellipse(Tissue.CORTICAL_BONE, index, (0, 71), (15, 13))
        body.ellipse(Tissue.CORTICAL_BONE, index, (0, 92), (3, 14))
        if z % 31 < 6:
            body.ellipse(Tissue.DISC, index, (0, 46), size)
        else:
            body.ellipse(Tissue.CORTICAL_BONE, index, (0, 46), size)
            body.ellipse(Tissue.MARROW, index, (0, 46), size - 2.2)
        body.ellipse(Tissue.FLUID, index, (0, 70), (9, 8))
        body.ellipse(Tissue.MUSCLE, index, (0, 70), (4.5, 4))


def _ribs(body: LabelCanvas, index: int, z: float, side: int) -> None:
    """Ribs slope down towards the front, so a slice cuts several, each further forward as it descends."""
    wall = oval(0, -4, 144.5, 96, 360, 2.5)
    for root in range(-30, 230, 31):
        degrees = int(16 + (root - z) * 0.95)
        if 16 <= degrees <= min(140, 95 + root):
            here, ahead = wall[270 - degrees] * (side, 1), wall[268 - degrees] * (side, 1)
            along = float(np.degrees(np.arctan2(*(ahead - here)[::-1])))
            body.ellipse(Tissue.CORTICAL_BONE, index, here, (10, 4.2), along)
            body.ellipse(Tissue.MARROW, index, here, (7, 1.6), along)
