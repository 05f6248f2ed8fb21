"""The viewer of the case page, in Chromium, on a generated study with two phases."""

import base64
import io
import re
from itertools import count

import numpy as np
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect

from hepacs.domain.result import Result
from hepacs.store.tables import StoredResult
from hepacs_workers.jobs.stored_scan import stored_scan
from hepacs_workers.phantom import liver_phantom, write_study
from tests.support.console import add_user, client, console_running, press, visit
from tests.support.site import SMALL, running_site

FIRST_IMAGE = 140
PORTAL_SHIFT_MM = 12
_numbers = count(1)


class Case:
    """A study whose images are numbered from the head down, and whose portal phase has moved sideways."""

    def __init__(self, site, **options):
        name = f"VIEW-{next(_numbers)}"
        files = write_study(site.config.parent / name, patient_id=name, **SMALL | options)
        images = [pydicom.dcmread(path) for path in files]
        for path, image in zip(files, images, strict=True):
            image.InstanceNumber = FIRST_IMAGE + 1 - image.InstanceNumber
            if path.name.startswith("portal"):
                image.ImagePositionPatient[0] += PORTAL_SHIFT_MM
        site.send(images)
        self.site, self.id = site, site.work()["id"]
        self.api = f"/api/v1/cases/{self.id}"
        self.load()

    def load(self):
        with self.site.database.read() as session:
            stored = session.query(StoredResult).filter_by(job_id=self.id, is_current=True).one()
            self.result, self.result_id = Result.model_validate(stored.document), stored.id
            scan = stored_scan(session, stored, self.site.settings)
        self.volume, self.segmentation, self.geometry = scan.volume, scan.segmentation, scan.volume.geometry
        self.stored = f"{self.api}/results/{self.result_id}"

    def open(self, page, name="clinician"):
        visit(page, name, f"/cases/{self.id}")
        expect(page.get_by_label("Slice")).to_be_enabled()
        drawn(page)

    def on_screen(self, pane, column, row):
        """Where a pixel of the axial slice is, with no zoom."""
        box = pane.bounding_box()
        scale, middle = min(box["width"], box["height"]) / SMALL["matrix"], (SMALL["matrix"] - 1) / 2
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        return x + (column - middle) * scale, y + (row - middle) * scale


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        running_site(
            tmp_path_factory.mktemp("viewer"), peer={"arterial_only": False, "deliver": False}
        ) as site,
        console_running(site.settings, site.database),
    ):
        add_user(site, "viewer")
        site.api = client(site, add_user(site, "clinician", full_name="Li Chen"))
        yield site


@pytest.fixture(scope="module")
def case(site):
    """Nobody changes this one."""
    return Case(site, phases=("arterial", "portal"))


def drawn(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(page.locator(".pane:not([data-loaded=true])")).to_have_count(0)


def choose(page, name):
    page.locator(".chip").get_by_text(name, exact=True).click()
    drawn(page)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()
    drawn(page)


def pixels(pane):
    drawn(pane.page)
    content = pane.locator("canvas").evaluate("(canvas) => canvas.toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(content))).convert("RGB"), int)


def orange(picture):
    """The rows and columns of the lesions' outlines."""
    return np.argwhere(picture[..., 0] - picture[..., 2] > 120)


def test_voxels_and_outlines_arrive_unchanged(site, case):
    slices, rows, columns = case.geometry.shape
    content = site.api.get(f"{case.stored}/voxels", params={"start": slices - 3, "count": 16}).content
    assert np.frombuffer(content, "<f4", 3).tolist() == [1, 1, 1]
    assert np.array_equal(np.frombuffer(content, "<i2", offset=12), case.volume.voxels[-3:].ravel())
    codes = np.zeros(case.geometry.shape, int)
    for index, runs in site.api.get(f"{case.stored}/outlines").json()["runs"].items():
        codes[int(index)] = np.repeat(runs[::2], runs[1::2]).reshape(rows, columns)
    assert np.array_equal(codes > 0, case.segmentation.mask.labels > 0)
    assert np.array_equal(np.maximum(codes - 1, 0), case.segmentation.lesion_map)
    for query, status in (({"start": slices}, 404), ({"count": 17}, 422), ({"phase": "delayed"}, 409)):
        assert site.api.get(f"{case.stored}/voxels", params=query).status_code == status


def test_another_phase_arrives_registered(site, case):
    index = case.result.lesions[0].long_axis.slice_index
    content = site.api.get(f"{case.stored}/voxels", params={"start": index, "phase": "portal venous"}).content
    shown = np.frombuffer(content, "<f4", 1) * np.frombuffer(content, "<i2", offset=4).reshape(128, 128)
    unmoved = liver_phantom(phase="portal", **SMALL)[0].voxels[index]
    errors = {step: np.abs(shown - np.roll(unmoved, step, 1))[8:-8, 8:-8].mean() for step in range(-5, 6)}
    assert min(errors, key=errors.get) == 0


def test_a_program_gets_a_slice_as_a_picture(site, case):
    line = case.result.lesions[0].long_axis
    assert site.api.get(f"{case.stored}/slices").json()["count"] == SMALL["slices"]
    path = f"{case.stored}/slices/{line.slice_index + 1}"
    marked, plain = (
        np.asarray(Image.open(io.BytesIO(site.api.get(path, params=look).content)), int)
        for look in ({}, {"opacity": 0})
    )
    centre = (np.mean([line.start, line.end], axis=0)[::-1] + 0.5) * len(marked) / SMALL["matrix"]
    assert np.median(orange(marked), axis=0) == pytest.approx(centre, abs=20)
    assert (plain[..., 0] == plain[..., 2]).all()


def test_a_reader_scrolls_windows_zooms_and_measures(case, page):
    case.open(page, "viewer")
    pane, line = page.locator(".pane"), case.result.lesions[0].long_axis
    number = FIRST_IMAGE - line.slice_index
    expect(pane).to_have_accessible_name(f"arterial · axial · image {number}")
    marked, box = pixels(pane), pane.bounding_box()
    centre = np.mean([line.start, line.end], axis=0)
    x, y = case.on_screen(pane, *centre)
    assert np.median(orange(marked), axis=0) == pytest.approx((y - box["y"], x - box["x"]), abs=15)

    column, row = np.rint(centre).astype(int).tolist()
    page.mouse.move(*case.on_screen(pane, column, row))
    expect(pane.locator(".probe")).to_have_text(f"{case.volume.voxels[line.slice_index, row, column]:.0f} HU")
    page.mouse.wheel(0, 100)
    expect(pane).to_have_accessible_name(re.compile(f"image {number + 1}$"))
    pane.press("End")
    expect(pane).to_have_accessible_name(re.compile(f"image {FIRST_IMAGE}$"))
    assert not len(orange(pixels(pane)))
    press(page.get_by_role("tabpanel"), "Mass 1")
    assert np.array_equal(pixels(pane), marked)

    pane.press("o")
    plain = pixels(pane)
    assert (plain[..., 0] == plain[..., 2]).all()
    page.get_by_label("Window").select_option("Bone")
    assert pixels(pane).std() < plain.std()
    pane.press("o")
    press(page, "Zoom in")
    assert np.ptp(orange(pixels(pane))[:, 1]) == pytest.approx(1.5 * np.ptp(orange(marked)[:, 1]), abs=4)
    press(page, "Fit")

    page.evaluate(
        """() => { const own = CanvasRenderingContext2D.prototype, write = own.fillText;
        own.fillText = function (text, ...at) { window.lastText = text; write.call(this, text, ...at); }; }"""
    )
    choose(page, "Ruler")
    drag(page, case.on_screen(pane, 40, 40), case.on_screen(pane, 70, 80))
    length = float(page.evaluate("lastText").removesuffix(" mm"))
    assert length == pytest.approx(50 * case.geometry.spacing[0], abs=1)
    choose(page, "Pan")
    before = orange(pixels(pane))[:, 1].max()
    drag(page, (x, y), (x + 40, y))
    assert orange(pixels(pane))[:, 1].max() == pytest.approx(before + 40, abs=2)


def test_the_planes_and_the_phases_are_linked(case, page):
    case.open(page, "viewer")
    choose(page, "All three")
    axial, coronal, sagittal = page.locator(".pane").all()
    lesion = np.argwhere(case.segmentation.lesion_map == 1).mean(axis=0)
    from_middle = (lesion - (np.array(case.geometry.shape) - 1) / 2) * case.geometry.spacing[::-1]
    head, back, left = from_middle / (SMALL["matrix"] * case.geometry.spacing[0])
    for pane, down, right in ((axial, back, left), (coronal, -head, left), (sagittal, -head, back)):
        picture = pixels(pane)
        place = (np.median(orange(picture), axis=0) - np.array(picture.shape[:2]) / 2) / min(
            picture.shape[:2]
        )
        assert place == pytest.approx((down, right), abs=0.04)
    page.mouse.click(*case.on_screen(axial, 90, 30))
    expect(coronal).to_have_accessible_name("arterial · coronal reformat · 31 / 128")
    expect(sagittal).to_have_accessible_name("arterial · sagittal reformat · 91 / 128")

    choose(page, "Phases")
    arterial, portal = page.locator(".pane").all()
    arterial.press("End")
    expect(portal).to_have_accessible_name(
        f"portal venous, registered · axial · at arterial image {FIRST_IMAGE}"
    )
    press(page, "Show lesion 1")
    assert not np.array_equal(pixels(arterial), pixels(portal))
    assert len(orange(pixels(portal))) == pytest.approx(len(orange(pixels(arterial))), rel=0.2)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
