"""Generated MR examinations of about 20 series, in each vendor's manner. For regression, not for accuracy.

No description says "arterial". The traps are made from the arterial phase, so that only their headers, or
their brightness against the liver, keep them from being chosen.
"""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np

from hepacs.domain.evidence import Evidence
from hepacs.imaging.volume import TUMOUR, Geometry, Mask, Segmentation
from hepacs_workers.phantom import PHASES, liver_phantom
from hepacs_workers.stages.phases import MultiphaseStudy, choose_phases, read_images, volume_of
from hepacs_workers.stages.phases.overview import mask_on
from tests.support.encodings import as_one_series, edited, enhanced, images_of, new_study, turned

SIZE = {"matrix": 128, "slices": 20}
_SECONDS = dict(zip(PHASES, (0, 110, 122, 155, 270), strict=True))


@cache
def scan(modality, phase):
    return liver_phantom(0, modality, phase, **SIZE)[0]


@cache
def _true_mask():
    return liver_phantom(0, **SIZE)[1]


class TrueSegmenter:
    """Knows where the liver of `scan` is, and counts how often it is asked."""

    def __init__(self):
        self.calls = 0

    def __call__(self, volume):
        self.calls += 1
        labels = mask_on(_true_mask(), volume.geometry)
        lesions = (labels == TUMOUR).astype(np.uint8)
        return Segmentation(
            Mask(labels, volume.geometry), lesions, (1.0,), frozenset(), 1.0, Evidence.SIMULATED, None
        )


def chosen_in(files, segment, **options):
    """The choice among these files, with the chosen `stack` and its `volume` if there is one."""
    images = read_images(list(files))
    choice = choose_phases(images, segmenter=segment, **options)
    study = MultiphaseStudy.of(images, choice.verdicts) if choice.status == "done" else None
    assert sum(verdict.chosen for verdict in choice.verdicts) == bool(study)
    stack = study and study.arterial
    return SimpleNamespace(**dict(choice), study=study, stack=stack, volume=stack and volume_of(stack))


def some_slices(volume, which):
    voxels = volume.voxels[which]
    affine = volume.geometry.affine.copy()
    affine[:3, 3] += affine[:3, 2] * (which.start or 0)
    affine[:3, 2] *= which.step or 1
    return replace(volume, voxels=voxels, geometry=Geometry(voxels.shape, affine))


def clock(seconds):
    return f"{10 + seconds // 3600:02}{seconds // 60 % 60:02}{seconds % 60:02}"


class _Examination:
    def __init__(self, manufacturer):
        self.study, self.manufacturer, self.series = new_study(), manufacturer, []

    def make(self, description, phase="arterial", volume=None, image_type=None, **elements):
        defaults = {
            "Manufacturer": self.manufacturer,
            "SeriesNumber": len(self.series) + 1,
            "SeriesDescription": description,
            "ImageType": (image_type or r"ORIGINAL\PRIMARY\M").split("\\"),
            "AcquisitionNumber": 1,
            "AcquisitionTime": clock(600 + _SECONDS[phase]),
            "ContrastBolusStartTime": None,
            "ImagesInAcquisition": None,
        }
        return images_of(volume or scan("MR", phase), phase, self.study, **defaults | elements)

    def add(self, *args, **elements):
        self.series.append(self.make(*args, **elements))
        return self.series[-1]

    def trap(self, description, image_type=None, volume=None, **elements):
        """A little later than the arterial phase, so that it would win if it were let in."""
        volume = some_slices(volume or scan("MR", "arterial"), slice(3, 18, 2))
        self.add(description, "arterial", volume, image_type, AcquisitionTime=clock(727), **elements)

    def routine(self, localizer, t2, balanced, diffusion, tracker):
        arterial = scan("MR", "arterial")
        planes = [
            some_slices(turned(arterial, order), slice(8, 11)) for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1))
        ]
        self.series.append(as_one_series(*(self.make(localizer, "unenhanced", plane) for plane in planes)))
        spin_echo = {"ScanningSequence": "SE", "MRAcquisitionType": "2D", "RepetitionTime": 1400}
        self.trap(f"cor {t2}", EchoTime=90, **spin_echo)
        self.trap(f"ax {t2}", EchoTime=90, **spin_echo)
        self.trap(f"ax {t2} fs", EchoTime=160, **spin_echo)
        self.trap("resp trig", EchoTime=700, ScanningSequence="SE")
        self.trap(balanced, FlipAngle=60)
        self.trap(diffusion, ScanningSequence="EP", EchoTime=60)
        self.trap("map", r"DERIVED\PRIMARY\ADC")
        position = some_slices(arterial, slice(10, 11))
        repeats = [self.make(tracker, volume=position, AcquisitionTime=clock(700 + n)) for n in range(8)]
        self.series.append(as_one_series(*repeats))

    def subtraction(self, description, image_type=None):
        arterial = scan("MR", "arterial")
        difference = np.maximum(arterial.voxels - 0.6 * scan("MR", "unenhanced").voxels, 0).round()
        self.trap(description, image_type, replace(arterial, voxels=difference))


def _siemens():
    exam = _Examination("SIEMENS")
    exam.routine("localizer", "t2_haste", "t2_trufi", "ep2d_diff", "care_bolus")
    for suffix, kind in (("in", "IN_PHASE"), ("opp", "OPP_PHASE"), ("F", "FAT")):
        exam.trap(f"t1_vibe_dixon_tra_{suffix}", rf"DERIVED\PRIMARY\DIXON\{kind}")
    exam.trap("t1_vibe_dixon_tra_F")
    water = r"DERIVED\PRIMARY\DIXON\WATER"
    phases = {phase: exam.add("t1_vibe_dixon_tra_W", phase, image_type=water) for phase in PHASES}
    exam.subtraction("t1_vibe_dixon_tra_W_SUB")
    exam.trap("t1_vibe_cor", r"DERIVED\SECONDARY\MPR")
    return exam, phases["arterial"]


def _ge():
    exam = _Examination("GE MEDICAL SYSTEMS")
    exam.routine("3-Plane Loc", "SSFSE", "FIESTA", "DWI b800", "Smart Prep Series")
    for prefix, kind in (("InPhase", "IN_PHASE"), ("OutPhase", "OUT_PHASE"), ("FAT", "FAT")):
        exam.trap(f"{prefix}: Ax dyn", rf"DERIVED\PRIMARY\DIXON\{kind}")
    phases = {
        phase: exam.add(
            f"WATER: Ph{number}/Ax dyn",
            phase,
            image_type=r"DERIVED\PRIMARY\DIXON\WATER",
            AcquisitionTime=clock(600),
            TriggerTime=1000 * _SECONDS[phase],
            ContrastBolusAgent=None,
        )
        for number, phase in enumerate(PHASES)
    }
    exam.subtraction("(1234/15/1)-(1234/13/1)")
    exam.subtraction("Processed Images", r"DERIVED\SECONDARY\COMBINED")
    exam.trap("Cor", r"DERIVED\SECONDARY\REFORMATTED")
    return exam, phases["arterial"]


def _philips():
    exam = _Examination("Philips Medical Systems")
    exam.routine("SURVEY", "T2W_TSE", "BTFE", "DWI_3b", "BolusTrak")
    dynamic = {
        (kind, phase): exam.make(
            "dyn mDIXON",
            phase,
            image_type=rf"DERIVED\PRIMARY\{kind}\{kind}\DERIVED",
            AcquisitionTime=clock(600),
            TemporalPositionIdentifier=number,
            NumberOfTemporalPositions=len(PHASES),
        )
        for kind in ("IP", "W")
        for number, phase in enumerate(PHASES, 1)
    }
    exam.series.append(as_one_series(*dynamic.values()))
    for kind in ("F", "IP", "OP"):
        exam.trap("mDIXON", rf"DERIVED\PRIMARY\{kind}\{kind}\DERIVED")
    for kind in ("P", "R", "I"):
        exam.trap("B0", rf"ORIGINAL\PRIMARY\{kind}_FFE\{kind}\FFE")
    exam.subtraction("sDyn mDIXON")
    exam.trap("MIP", r"DERIVED\SECONDARY\PROJECTION IMAGE")
    exam.add("eTHRIVE 5 min", "delayed")
    exam.add("eTHRIVE", "unenhanced")
    return exam, dynamic["W", "arterial"]


def _canon():
    """Its Enhanced 4D object calls every frame temporal position 1."""
    exam = _Examination("CANON_MEC")
    exam.routine("Locator", "FASE", "SSFP", "isoDWI", "VisualPrep")
    _dixon_by_name(exam, "AX WFS", "Fat", "In Phase", "Out of Phase")
    whole = enhanced(as_one_series(*(exam.make("AX Quick 3D dyn", phase) for phase in PHASES)))
    exam.series.append([whole])
    exam.subtraction("AX Quick 3D dyn Subtraction")
    exam.trap("COR", r"DERIVED\PRIMARY\MPR")
    exam.trap("T1 FSE", ScanningSequence="SE", EchoTime=10)
    for phase in ("unenhanced", "portal", "delayed"):
        exam.add("AX Quick 3D", phase, AcquisitionTime=clock(300 + 3 * _SECONDS[phase]))
    exam.trap("MIP")
    return exam, [whole]


def _united_imaging():
    exam = _Examination("UIH")
    exam.routine("scout", "t2_ssfse", "bssfp", "epi_dwi", "bolus")
    _dixon_by_name(exam, "t1_quick3d_wfi", "F", "IP", "OP")
    phases = {phase: exam.add("t1_quick3d_tra_fs_dyn", phase) for phase in PHASES}
    edited(phases["arterial"], ContrastBolusAgent=None)
    exam.subtraction("t1_quick3d_tra_fs_dyn_Sub")
    exam.trap("t1_quick3d_MIP")
    exam.add("t1_quick3d_tra_fs_15min", "delayed", AcquisitionTime=clock(1600))
    return exam, phases["arterial"]


def _dixon_by_name(exam, stem, *suffixes):
    for suffix in suffixes:
        exam.trap(f"{stem}_{suffix}")


VENDORS = {
    "Siemens": _siemens,
    "GE": _ge,
    "Philips": _philips,
    "Canon": _canon,
    "United Imaging": _united_imaging,
}


def vendor_study(vendor):
    """All its images, and those that hold the late arterial phase."""
    exam, arterial = VENDORS[vendor]()
    return [image for series in exam.series for image in series], arterial
