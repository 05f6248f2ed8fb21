import pytest

from hepacs.domain.errors import InputError
from hepacs.imaging.segment_labels import OTHER, SegmentDescription, labels_of
from hepacs.imaging.volume import LIVER, TUMOUR

CODES = {
    "tissue": ("85756007", "Tissue", "85756007"),
    "liver": ("10200004", "Liver", "91723000"),
    "mass": ("4147007", "Mass", "49755003"),
    "thymus": ("9875009", "Thymus", "91723000"),
    "necrosis": ("6574001", "Necrosis", "49755003"),
}


def beside_a_liver(name, code):
    segments = {1: SegmentDescription("Liver", *CODES["liver"]), 2: SegmentDescription(name, *CODES[code])}
    return labels_of(segments, segments)[2]


@pytest.mark.parametrize(
    ("name", "code", "label"),
    [
        *((name, "tissue", TUMOUR) for name in ("LiverTumor", "HCC right lobe", "Läsion 2", "肿瘤", "GTV_1")),
        ("Tumor segment VII, portal venous", "tissue", TUMOUR),
        ("Tumour", "liver", TUMOUR),
        ("Segment_2", "mass", TUMOUR),
        ("Tumour-free liver", "liver", LIVER),
        *((name, "liver", OTHER) for name in ("Portal vein", "Cyst", "Segment IVa", "liver_segment_3")),
        ("Segment_2", "thymus", OTHER),
    ],
)
def test_what_is_understood(name, code, label):
    assert beside_a_liver(name, code) == label


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *((name, "tissue") for name in ("Segment_2", "", "ROI 1", "Kidney tumour", "Tumour margin")),
        *(("Segment_2", "liver"), ("Liver_1", "liver"), ("Segment_2", "necrosis")),
        *(("Whole liver", "mass"), ("Spleen", "mass")),
    ],
)
def test_what_may_be_a_tumour_is_never_dropped(name, code):
    with pytest.raises(InputError, match=f'not clear what its segment "{name}" is'):
        beside_a_liver(name, code)
