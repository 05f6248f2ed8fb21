import pytest
from pydicom import Dataset

from hepacs_workers.stages.phases import headers
from tests.support.encodings import images_of, save, stacks_in
from tests.support.vendor_studies import scan, some_slices


@pytest.fixture
def stack(tmp_path):
    def make(description, modality="MR", **elements):
        volume = some_slices(scan(modality, "arterial"), slice(0, None, 15))
        save(images_of(volume, SeriesDescription=description, **elements), tmp_path)
        return stacks_in(tmp_path)[0]

    return make


@pytest.mark.parametrize(
    ("description", "phase"),
    [
        ("t1_vibe_fs_tra_art", "arterial"),
        ("Late Arterial 2.5mm", "arterial"),
        ("Leber arteriell", "arterial"),
        ("Heart to pelvis, part 2", None),
        ("pre/art/ven", None),
        ("AX LAVA PRE AND POST", None),
        ("Recon 2: LIVER 3 PHASE (AP)", None),
        ("PRE LIVER", "unenhanced"),
        ("Ax Vibe Post_5 MIN DELAYED", "delayed"),
        ("Abdomen PV 70s", "portal venous"),
    ],
)
def test_only_whole_words_name_a_phase(stack, description, phase):
    assert headers.described_phase(stack(description)) == phase


@pytest.mark.parametrize(
    ("description", "elements"),
    [
        ("Fat Sat T1 dyn", {}),
        ("ax t1 fat sat", {}),
        ("subcostal dyn", {}),
        ("WATER: Ph1/Ax LAVA-Flex in/out phase", {"ImageType": ["DERIVED", "PRIMARY", "DIXON", "WATER"]}),
        ("Arterial SmartPrep", {"modality": "CT", "ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}),
        ("Abdomen", {"modality": "CT", "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "CT_SOM5 SPI"]}),
        ("sag dyn", {"Manufacturer": "Philips", "ImageType": ["ORIGINAL", "PRIMARY", "M_FFE", "M", "FFE"]}),
        ("dyn", {"ImageType": None, "EchoTime": None, "ScanningSequence": None}),
        ("LAVA", {"ScanningSequence": ["GR", "IR"], "SequenceVariant": ["SS", "SK"]}),
    ],
)
def test_look_alikes_stay_candidates(stack, description, elements):
    assert headers.exclusion(stack(description, **elements)) is None


PHILIPS = {"Manufacturer": "Philips Medical Systems"}
SIEMENS_MPR = {
    "modality": "CT",
    "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"],
    "SliceThickness": 3,
}


def monoenergetic(kev):
    item = Dataset()
    item.MonoenergeticEnergyEquivalent = kev
    return {"modality": "CT", "MultienergyCTCharacteristicsSequence": [item]}


@pytest.mark.parametrize(
    ("description", "elements", "kind"),
    [
        ("sT1W_3D_TFE", PHILIPS, None),
        ("ssT1W_3D_TFE", PHILIPS, "subtraction"),
        ("sT1W_3D_TFE", PHILIPS | {"ImageType": ["DERIVED", "PRIMARY", "M"]}, "subtraction"),
        ("sT1W_FFE", PHILIPS | {"ProtocolName": "T1W_FFE"}, "subtraction"),
        ("Abdomen 3.0 MPR", SIEMENS_MPR, None),
        ("Abdomen", SIEMENS_MPR | {"SliceThickness": 20}, "reformat"),
        ("Abdomen", SIEMENS_MPR | {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "reformat"),
        (
            "Abdomen",
            {"modality": "CT", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]},
            "projection",
        ),
        ("Arterial", monoenergetic(40), "40 keV"),
        ("Arterial", monoenergetic(70), None),
        ("MonoE 45keV[HU]", {"modality": "CT"}, "45 keV"),
        ("DE Art Mono+ 140", {"modality": "CT"}, "140 keV"),
        ("Arterial", {"modality": "CT", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ME40KEV"]}, "40 keV"),
        ("Arterial 100 kV", {"modality": "CT", "RescaleType": "US"}, None),
        ("Arterial", {"modality": "CT", "RescaleType": "MGML"}, "map"),
        ("Arterial VNC", {"modality": "CT"}, "virtual unenhanced"),
    ],
)
def test_derived_and_spectral_images(stack, description, elements, kind):
    found = headers.other_kind(stack(description, **elements))
    assert kind in found if kind else found is None
