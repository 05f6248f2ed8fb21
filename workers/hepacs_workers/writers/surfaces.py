"""The liver's structures as triangle meshes, in glTF and STL."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import trimesh
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import marching_cubes

from hepacs.domain.result import Result
from hepacs.imaging.boxes import bounding_box, corner
from hepacs.imaging.volume import Geometry
from hepacs.report import wording
from hepacs_workers.stages.anatomy import Anatomy
from hepacs_workers.writers.pictures import LIVER_COLOUR, Colour, colour_of

# The two segments of a section share a hue, and the upper one is the lighter.
SEGMENT_COLOURS: tuple[Colour, ...] = (
    (170, 170, 170),
    (150, 210, 240),
    (70, 150, 205),
    (235, 220, 120),
    (40, 160, 125),
    (185, 105, 155),
    (230, 175, 210),
    (135, 215, 185),
)
VEIN_COLOUR = (45, 65, 175)
REMOVED_COLOUR = (240, 185, 80)

_COARSE_VOXELS = 2000
"""A structure with more is meshed at twice the spacing, unless it is as thin as the veins."""
_LIVER_OPACITY = 90
_LPS_MM_TO_GLTF = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) / 1000
"""glTF is in metres, with y upwards and z towards the viewer, whom the patient faces."""


@dataclass(frozen=True, eq=False)
class Surface:
    name: str
    colour: Colour
    vertices: NDArray[np.float64]
    """In patient coordinates (LPS, mm)."""
    faces: NDArray[np.int64]
    """Anticlockwise, seen from outside."""
    is_liver: bool
    """It hides the veins and lesions, so it is best shown translucent."""


def surfaces(anatomy: Anatomy, result: Result, removed: NDArray[np.bool_] | None) -> list[Surface]:
    """The segments (or else the whole liver), the lesions, the veins, and the part that is `removed`."""

    def regions() -> Iterator[tuple[str, Colour, NDArray[np.bool_], bool]]:
        segments = anatomy.segments
        for number, part in enumerate(result.segments, 1):
            yield f"Segment {part.name}", SEGMENT_COLOURS[number - 1], segments == number, True
        if not result.segments:
            yield "Liver", LIVER_COLOUR, anatomy.inside, True
        for lesion in result.lesions:
            name = wording.lesion_name(lesion, result.hcc_recorded)
            yield name, colour_of(lesion), anatomy.lesion_map == lesion.number, False
        yield "Veins", VEIN_COLOUR, anatomy.veins > 0, False
        if removed is not None:
            yield "Proposed resection", REMOVED_COLOUR, removed, True

    return [
        Surface(name, colour, *mesh_of(region, anatomy.grid, may_be_coarse=is_liver), is_liver)
        for name, colour, region, is_liver in regions()
        if region.any()
    ]


def mesh_of(
    region: NDArray[np.bool_], grid: Geometry, *, may_be_coarse: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The closed surface of a region that is not empty: its vertices and faces."""
    box = bounding_box(region)
    assert box is not None
    inside = np.pad(region[box], 4).astype(np.float32)
    step = 2 if may_be_coarse and inside[::2, ::2, ::2].sum() * 8 > _COARSE_VOXELS else 1
    smooth = ndimage.gaussian_filter(inside, 0.5 * step)
    field = smooth if smooth[::step, ::step, ::step].max() > 0.6 else inside
    voxels, faces, _, _ = marching_cubes(field, 0.5, step_size=step)
    vertices = (voxels + corner(box) - 4)[:, ::-1] @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    return vertices, faces.astype(np.int64)


def as_glb(meshes: Sequence[Surface]) -> bytes:
    scene = trimesh.Scene()
    for each in meshes:
        material = trimesh.visual.material.PBRMaterial(
            baseColorFactor=[*each.colour, _LIVER_OPACITY if each.is_liver else 255],
            metallicFactor=0,
            alphaMode="BLEND" if each.is_liver else "OPAQUE",
        )
        visual = trimesh.visual.TextureVisuals(material=material)
        mesh = trimesh.Trimesh(each.vertices @ _LPS_MM_TO_GLTF.T, each.faces, visual=visual, process=False)
        scene.add_geometry(mesh, each.name, each.name)
    return bytes(trimesh.exchange.gltf.export_glb(scene, include_normals=True))


def as_stl_archive(meshes: Sequence[Surface]) -> bytes:
    """A zip with one binary STL for each, in patient coordinates."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for each in meshes:
            mesh = trimesh.Trimesh(each.vertices, each.faces, process=False)
            archive.writestr(f"{each.name.replace(' ', '-')}.stl", trimesh.exchange.stl.export_stl(mesh))
    return content.getvalue()
