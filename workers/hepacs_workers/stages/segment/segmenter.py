"""A segmenter's bundle, loaded and ready."""

import threading

from hepacs.domain.evidence import Evidence, weakest
from hepacs.imaging.volume import Mask, Segmentation, Volume
from hepacs.models.bundle import Bundle
from hepacs_workers.stages.segment.engines import Device, open_engine
from hepacs_workers.stages.segment.postprocessing import draw
from hepacs_workers.stages.segment.preprocessing import prepare
from hepacs_workers.stages.segment.search import find_liver
from hepacs_workers.stages.segment.settings import MODEL_FILE, SegmenterSettings


class Segmenter:
    """Make one in each worker process, after the fork, and keep it."""

    def __init__(self, bundle: Bundle, device: Device = "auto") -> None:
        self.bundle = bundle
        self.settings = SegmenterSettings.of(bundle)
        self.engine = open_engine(bundle.read(MODEL_FILE), device)
        self._busy = threading.Lock()

    @property
    def device(self) -> str:
        """What it really runs on: "cpu" or "cuda"."""
        return self.engine.device

    def segment(self, volume: Volume) -> Segmentation:
        """The liver and its lesions on the volume's own grid. Ask `check` whether to believe them."""
        settings = self.settings
        prepared = prepare(volume, settings.preprocessing)
        with self._busy:
            found = find_liver(prepared, self.engine, settings)
        drawing = draw(found, volume.geometry, settings.postprocessing)
        evidence = weakest(
            self.bundle.manifest.evidence, settings.evidence.get(volume.modality, Evidence.UNVALIDATED)
        )
        note = settings.notes.get(
            volume.modality, f"Its tumours have not been measured on {volume.modality}."
        )
        return Segmentation(
            mask=Mask(drawing.labels, volume.geometry),
            lesion_map=drawing.lesion_map,
            lesion_confidence=tuple(drawing.lesion_confidence),
            doubtful=frozenset(drawing.doubtful),
            confidence=drawing.confidence,
            evidence=evidence,
            model=self.bundle.use(evidence, note),
        )
