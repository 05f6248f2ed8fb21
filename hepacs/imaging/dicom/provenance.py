"""What the headers say of where images came from: the contrast agent, and whether they are our phantom."""

import hashlib
import re

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from hepacs.domain.errors import InputError
from hepacs.domain.header_text import header_text
from hepacs.domain.result import ContrastKind, Modality
from hepacs.imaging.dicom.elements import items
from hepacs.imaging.dicom.frames import Frame
from hepacs.imaging.dicom.pixels import load_frames

_CREATOR, _GROUP, _SEAL = "HEPACS PHANTOM", 0x0077, 0x01
_HEPATOBILIARY = re.compile(r"eovist|primovist|gadoxet|\beob\b")
# Gadobenate is here: the liver takes up too little of it, too late, to change the dynamic phases.
_EXTRACELLULAR = re.compile(
    r"gadobut|gad[ao]vist|gadoter|dotarem|clariscan|prohance|gadopent|magnevist|gadodiamid|omniscan|optimark"
    r"|gadoverset|multihance|gadobenat|gadobenic|gadopiclenol|elucirem|vueway|magnescope|\bdota\b|dtpa"
)


def contrast_kind(frame: Frame, modality: Modality) -> ContrastKind:
    coded = [
        header_text(item, "CodeMeaning")
        for item in items(frame.instance.header, "ContrastBolusAgentSequence")
    ]
    agent = " ".join([frame.header_text("ContrastBolusAgent"), *coded]).strip()
    if modality == "CT":
        return "iodinated" if agent or "IV" in frame.string("ContrastBolusRoute").upper() else "unknown"
    for text in (agent, f"{frame.header_text('SeriesDescription')} {frame.header_text('ProtocolName')}"):
        words = text.lower().replace("_", " ")
        if _HEPATOBILIARY.search(words):
            return "hepatobiliary"
        if _EXTRACELLULAR.search(words):
            return "extracellular"
    return "unknown"


def seal_as_generated(image: Dataset, values: NDArray[np.generic]) -> None:
    """Flags a phantom's slice with a digest of its rescaled values, so the flag is void on other pixels."""
    image.private_block(_GROUP, _CREATOR, create=True).add_new(_SEAL, "LO", _digest(values))


def is_generated(frame: Frame) -> bool:
    seal = frame.private(_CREATOR, _GROUP, _SEAL, "LO")
    try:
        return bool(seal) and seal[0] == _digest(load_frames([frame]))
    except InputError:
        return False


def _digest(values: NDArray[np.generic]) -> str:
    return hashlib.sha256(values.astype("<i4").tobytes()).hexdigest()[:32]
