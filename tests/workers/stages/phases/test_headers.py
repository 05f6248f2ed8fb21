import pytest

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
