import numpy as np
import pytest
import SimpleITK as sitk
from scipy import fft

from hepacs.domain.errors import InputError
from hepacs_export.segmentation.fields import Chance
from hepacs_export.segmentation.shapes import read_shapes
from hepacs_export.segmentation.synthesis import Crop, add_neighbouring_mass, add_tumours
from tests.support.segmenters import grid, scene

SIZE, PIXEL_MM = 96, 2.0


def chance(seed):
    return Chance(np.random.default_rng(seed), SIZE, PIXEL_MM)


def square_liver():
    liver = np.zeros((3, SIZE, SIZE), np.float32)
    liver[:, 12:66, 12:66] = 1
    return Crop(0.5 * liver, liver.copy(), 0 * liver, gap_mm=4, pixel_mm=PIXEL_MM)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """A rod, 100 mm long and 30 mm wide, in a sagittal file."""
    folder = tmp_path_factory.mktemp("shapes")
    _, mask = scene(grid((40, 70, 90), (2.5, 2.5, 3.0)), [((-30, 0, 0), (50, 15, 40))])
    sitk.WriteImage(sitk.DICOMOrient(mask.geometry.image(mask.labels), "PIR"), folder / "rod.nii.gz")
    shapes, source = read_shapes(folder)
    assert source.patients == 1
    return shapes


@pytest.mark.parametrize("seed", range(20))
def test_a_drawn_tumour_is_where_its_label_says(seed, shapes):
    crop = square_liver()
    add_tumours(crop, chance(seed), shapes, large=seed % 2)
    change = np.abs(crop.image - square_liver().image)
    assert change[crop.tumour > 0.5].mean() > 4 * change[crop.tumour == 0].mean()
    assert (crop.liver >= crop.tumour).all()


def test_some_large_tumours_bulge_and_some_are_as_bright_as_the_liver(shapes):
    bulges, contrasts = [], []
    for seed in range(30):
        crop = square_liver()
        add_tumours(crop, chance(seed), shapes, large=True)
        bulges.append((crop.liver - square_liver().liver)[1].sum() > 50)
        contrasts.append(abs(crop.image[crop.tumour > 0.5].mean() - 0.5))
    assert 0 < sum(bulges) < 30
    assert min(contrasts) < 0.02 < 0.15 < max(contrasts)


@pytest.mark.parametrize("seed", range(5))
def test_a_real_shape_keeps_its_proportions(shapes, seed):
    inside = shapes[0].depth(chance(seed), (48, 48), 4, 100)[1] > 0
    short, long = np.sqrt(np.linalg.eigvalsh(np.cov(np.argwhere(inside).T)))
    assert long / short == pytest.approx(50 / 15, rel=0.2)


def test_a_folder_without_tumours_gives_no_shapes(tmp_path):
    with pytest.raises(InputError, match="no NIfTI mask with a tumour"):
        read_shapes(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_a_neighbouring_mass_is_drawn_outside_the_liver_and_not_labelled(seed):
    crop, before = square_liver(), square_liver()
    add_neighbouring_mass(crop, chance(seed))
    assert np.count_nonzero(crop.image[before.liver == 0] > 0.1) > 100
    np.testing.assert_array_equal(crop.image[before.liver == 1], 0.5)
    np.testing.assert_array_equal([crop.liver, crop.tumour], [before.liver, before.tumour])


def test_ct_noise_has_little_power_at_low_frequencies_as_after_a_ramp_filter():
    power = np.mean([np.abs(fft.fft2(chance(seed).ct_noise())) ** 2 for seed in range(5)], axis=(0, 1))
    frequency = np.hypot(*np.meshgrid(*[fft.fftfreq(SIZE)] * 2))
    assert power[frequency < 0.03].mean() < 0.3 * power[abs(frequency - 0.15) < 0.03].mean()
