"""A small segmenter whose answers are known, and scans for it."""

import json

import numpy as np
import SimpleITK as sitk

from hepacs.imaging.volume import LIVER, TUMOUR, Geometry, Mask, Volume
from hepacs_workers.stages.segment import Segmenter
from hepacs_workers.stages.segment.preprocessing import Preprocessing
from hepacs_workers.stages.segment.settings import Postprocessing

LIVER_HU, TUMOUR_HU = 60, 160


def grid(shape=(40, 96, 112), spacing=(3.0, 3.0, 5.0)):
    """An axial grid centred on the origin."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -np.array(spacing) * (np.array(shape[::-1]) - 1) / 2
    return Geometry(shape, affine)


def ball(geometry, centre, radii):
    indices = np.indices(geometry.shape, np.float32)[::-1].reshape(3, -1)
    points = geometry.affine[:3, :3] @ indices + geometry.affine[:3, 3:]
    scaled = (points.T - centre) / radii
    return ((scaled**2).sum(axis=1) <= 1).reshape(geometry.shape)


def scene(geometry=None, tumours=(((-50, 10, 15), 20),), liver=((-30, 0, 0), (90, 65, 60))):
    """A CT of an ellipsoid liver with round tumours, each a centre and a radius in mm, and its mask."""
    geometry = geometry or grid()
    labels = ball(geometry, *liver) * np.uint8(LIVER)
    for centre, radius in tumours:
        labels[ball(geometry, centre, radius)] = TUMOUR
    voxels = np.array([-100, LIVER_HU, TUMOUR_HU], np.float32)[labels]
    return Volume(voxels, geometry, "CT"), Mask(labels, geometry)


def thresholding_network(slices):
    """Reads a scene's labels straight from the prepared values: liver is 0.5 there and tumour 1."""
    middle = slices[:, 1]
    return np.stack([np.clip(2 * middle, 0, 1), np.clip(2 * middle - 1, 0, 1)], axis=1)


def thresholding_segmenter(bundle):
    """The real stages around a network that is always right about a scene in a fixed window."""
    segmenter = Segmenter(bundle, "cpu")
    segmenter.engine = thresholding_network
    fixed = {"preprocessing": Preprocessing(pixel_mm=1.2), "postprocessing": Postprocessing()}
    segmenter.settings = segmenter.settings.model_copy(update=fixed)
    return segmenter


def write_decathlon(folder, scans, splits=None):
    """`scans` maps names to a volume and its mask; `splits` is the text of a splits.csv."""
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for name, (volume, mask) in scans.items():
        sitk.WriteImage(volume.geometry.image(volume.voxels), folder / "imagesTr" / f"{name}.nii")
        sitk.WriteImage(mask.geometry.image(mask.labels), folder / "labelsTr" / f"{name}.nii")
    labels = {"0": "background", "1": "liver", "2": "cancer"}
    description = {"name": "Scenes", "licence": "CC0", "modality": {"0": volume.modality}, "labels": labels}
    (folder / "dataset.json").write_text(json.dumps(description))
    if splits:
        (folder / "splits.csv").write_text(splits)
    return folder
