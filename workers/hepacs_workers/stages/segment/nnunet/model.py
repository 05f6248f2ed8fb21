"""From a scan to an imported model's labels on the scan's own grid."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from hepacs.imaging.boxes import Box, bounding_box, grown
from hepacs.imaging.resampling import along_axes
from hepacs.imaging.volume import LIVER, TUMOUR, Mask, Segmentation, Volume
from hepacs.models.bundle import Bundle
from hepacs_workers.stages.segment.engines import Device, Engine, open_engine
from hepacs_workers.stages.segment.lesions import MAX_LESIONS, number_lesions, sphere_diameter_mm
from hepacs_workers.stages.segment.nnunet.preprocessing import Matrices, NetworkInput, needed_for
from hepacs_workers.stages.segment.nnunet.settings import NnUnetSettings
from hepacs_workers.stages.segment.nnunet.sliding_window import add_logits, windows
from hepacs_workers.stages.segment.settings import Postprocessing

_REACH_MM = 40
"""Around the liver's box, where a tumour may bulge."""
_SLAB = 16
_NOTE = "It was imported from nnU-Net, and hepacs has not measured it."


class NnUnet:
    """A fold is loaded only while it runs, since it then takes a gigabyte or more."""

    def __init__(self, bundle: Bundle, device: Device = "auto") -> None:
        self.bundle = bundle
        self.settings = NnUnetSettings.of(bundle)
        self._device = device

    def engine_of(self, fold: str) -> Engine:
        return open_engine(self.bundle.read(fold), self._device, takes_patches=True)

    def label_map(self, volume: Volume, liver: Mask | None = None) -> NDArray[np.uint8]:
        """The labels of the manifest's structures, on the volume's grid.

        With `liver`, on the same grid, the network runs only in and around it; else on the whole volume.
        """
        return self._predict(volume, liver)[0]

    def segment(self, volume: Volume, liver: Mask | None = None) -> Segmentation:
        """The lesions that touch the liver, which is the model's own if it outlines one, and else `liver`.

        A lesion's confidence is the mean probability of its voxels, and the scan's that of all lesions.
        """
        labels, certainty = self._predict(volume, liver)
        tumour = labels == TUMOUR
        if liver is not None and LIVER not in self.settings.labels:
            labels = np.minimum(liver.labels, LIVER)
        lesion_map, confidences, sizes = np.zeros_like(labels), [], []
        if box := bounding_box(tumour):
            parts, counts = number_lesions(tumour[box])
            diameters = sphere_diameter_mm(counts * volume.geometry.voxel_ml)
            labels[box][labels[box] == TUMOUR] = LIVER
            limits = Postprocessing()
            large = min(int((diameters >= limits.smallest_lesion_mm).sum()), MAX_LESIONS)
            for part, around in enumerate(ndimage.find_objects(parts, large) if large else [], 1):
                lesion = parts[around] == part
                if liver is None or liver.labels[box][around][lesion].any():
                    confidences.append(float(certainty[box][around][lesion].mean()) / 255)
                    sizes.append(diameters[part - 1])
                    labels[box][around][lesion], lesion_map[box][around][lesion] = TUMOUR, len(sizes)
        small = np.flatnonzero(np.less(sizes, Postprocessing().counted_lesion_mm)) + 1
        return Segmentation(
            mask=Mask(labels, volume.geometry),
            lesion_map=lesion_map,
            lesion_confidence=tuple(confidences),
            doubtful=frozenset(small.tolist()),
            confidence=float(np.average(confidences, weights=np.power(sizes, 3))) if sizes else 1.0,
            evidence=self.bundle.manifest.evidence,
            model=self.bundle.use(note=_NOTE),
        )

    def _predict(self, volume: Volume, liver: Mask | None) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The labels, and in 255ths the probability of each."""
        settings = self.settings
        labels, certainty = (np.zeros(volume.geometry.shape, np.uint8) for _ in range(2))
        image = NetworkInput(volume, liver.labels if liver else None, settings)
        shape = image.view(labels).shape
        box: Box = tuple(slice(0, size) for size in shape)
        if liver is not None:
            if not (around := bounding_box(image.view(liver.labels))):
                return labels, certainty
            box = grown(around, _REACH_MM / image.scan_spacing, shape)
        region, backward = needed_for(image.backward, box)
        wanted = None if liver is None else image.nearest(liver.labels, region) > 0
        chosen = windows(image.shape, settings.window, region, wanted)
        logits = np.zeros((len(settings.labels), *(matrix.shape[1] for matrix in backward)), np.float16)
        for fold in settings.folds:
            add_logits(logits, self.engine_of(fold), image, chosen, settings)
        for start in range(0, len(backward[0]), _SLAB):
            slab = slice(start, start + _SLAB)
            found = self._decide(_resampled(logits, backward, slab))
            image.view(labels)[box][slab], image.view(certainty)[box][slab] = found
        return labels, certainty

    def _decide(self, logits: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        if self.settings.has_regions:
            # Later regions are drawn over earlier ones.
            winner = len(logits) - 1 - (logits[::-1] > 0).argmax(axis=0)
        else:
            winner = logits.argmax(axis=0)
        best = np.take_along_axis(logits, winner[None], axis=0)[0]
        if self.settings.has_regions:
            probability = special.expit(best)
        else:
            top = np.maximum(best, 0)
            probability = 1 / (np.exp(-top) + np.exp(logits - top).sum(axis=0))
        return np.array(self.settings.labels, np.uint8)[winner] * (best > 0), np.rint(255 * probability)


def _resampled(logits: NDArray[np.float16], backward: Matrices, slab: slice) -> NDArray[np.float32]:
    source, matrices = needed_for(backward, (slab, slice(None), slice(None)))
    return np.stack([along_axes(output[source].astype(np.float32), matrices) for output in logits])
