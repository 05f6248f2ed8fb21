"""A reader's diameter by each way in: the commands, the API, a measurement SR and a presentation state."""

import json

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from typer.testing import CliRunner

from hepacs.imaging.dicom.lengths import lengths_in
from hepacs.imaging.files import write_volume
from hepacs.imaging.nifti import read_nifti
from hepacs.imaging.volume import TUMOUR
from hepacs_export.diameter.lines import measured_lesions
from hepacs_workers.commands import run, segment
from hepacs_workers.phantom import liver_phantom
from tests.support.console import add_user, client, console_running
from tests.support.site import SMALL, new_site  # noqa: F401


@pytest.fixture(scope="module")
def scan():
    return liver_phantom(**SMALL)


@pytest.fixture(scope="module")
def line(scan):
    return next(measured_lesions(scan[1]))[1]


@pytest.fixture(scope="module")
def drawn(scan, line, study):
    """The image that the line lies on, and its ends in that image's coordinates."""
    images = (pydicom.dcmread(path) for path in study)
    image = min(images, key=lambda each: abs(each.ImagePositionPatient[2] - line.start[2]))
    ends = [np.linalg.solve(scan[0].geometry.affine, (*each, 1))[:2] + 0.5 for each in (line.start, line.end)]
    return image, np.array(ends)


def numbering():
    return {
        "series_instance_uid": hd.UID(),
        "series_number": 9,
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
    }


def measurement_report(image, ends):
    source = hd.sr.SourceImageForRegion.from_source_image(image)
    place = hd.sr.CoordinatesForMeasurement("POLYLINE", ends, source)
    length = hd.sr.Measurement(codes.SCT.Length, 45, codes.UCUM.Millimeter, referenced_coordinates=[place])
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "Length"), measurements=[length]
    )
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(), codes.SCT.ImagingProcedure, imaging_measurements=[group]
    )
    return hd.sr.Comprehensive3DSR([image], content[0], manufacturer="Viewer", **numbering())


def presentation_state(image, ends, text):
    layer = hd.pr.GraphicLayer("LAYER", 1)
    lines = [hd.pr.GraphicObject("POLYLINE", each, "PIXEL") for each in (ends, np.array([[1.0, 1], [6, 1]]))]
    label = hd.pr.TextObject(text, "PIXEL", anchor_point=tuple(ends[0]))
    return hd.pr.GrayscaleSoftcopyPresentationState(
        [image],
        **numbering(),
        **dict.fromkeys(
            ["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "V"
        ),
        content_label="MEASURED",
        graphic_annotations=[
            hd.pr.GraphicAnnotation([image], layer, graphic_objects=lines, text_objects=[label])
        ],
        graphic_layers=[layer],
    )


def assert_measured(result, line):
    (lesion,) = (each for each in result["lesions"] if not each["doubtful"])
    assert (result["status"], lesion["provenance"]) == ("done", "prompted")
    assert lesion["long_axis_mm"] == pytest.approx(line.length_mm, abs=0.01)
    assert "diameter" in [each["name"] for each in result["models"]]


def test_by_the_commands(scan, line, study, tmp_path):
    option = f"--diameter={','.join(map(str, line.start + line.end))}"
    write_volume(scan[0], tmp_path / "image.nii")
    for app, *arguments in (
        (run.app, study[0].parent, "--out", tmp_path / "out"),
        (segment.app, tmp_path / "image.nii", "--out", tmp_path / "mask.nii"),
    ):
        done = CliRunner().invoke(app, [*map(str, arguments), option], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert_measured(json.loads((tmp_path / "out/result.json").read_bytes()), line)
    found, true = read_nifti(tmp_path / "mask.nii")[0] == TUMOUR, scan[1].labels == TUMOUR
    assert (found & true).sum() > 0.7 * (found | true).sum()


def test_a_trusted_measurement_report_is_used_and_filed_for_training(new_site, study, line, drawn):  # noqa: F811
    site = new_site(peer={"trusted_for_corrections": True})
    site.send(study)
    site.work()
    site.send([measurement_report(*drawn)])
    result = site.work()["result"]
    assert_measured(result, line)
    axis = result["lesions"][0]["long_axis"]
    assert np.allclose([axis["start"], axis["end"]], drawn[1] - 0.5, atol=0.01)
    (marked,) = site.settings.corrections_dir.glob("*/labelsTr/*.json")
    assert json.loads(marked.read_bytes())["lesions"][0] == "prompted"


def test_another_peer_s_length_is_offered_and_the_api_takes_lines(new_site, study, line, drawn):  # noqa: F811
    site = new_site()
    site.send(study)
    site.work()
    site.send([presentation_state(*drawn, f"{line.length_mm / 10:.1f} cm".replace(".", ","))])
    assert site.work()["result"]["lesions"][0]["provenance"] == "automatic"
    with console_running(site.settings, site.database):
        http = client(site, add_user(site, "admin"))
        http.post("/api/v1/jobs/1/retry", json={"offered_mask": "accept"}).raise_for_status()
        assert_measured(site.work()["result"], line)

        def change(start, end):
            seen = {"result_id": http.get("/api/v1/cases/1").json()["shown"]["id"]}
            return http.post(
                "/api/v1/cases/1/changes", json=seen | {"diameters": [{"start": start, "end": end}]}
            )

        assert "does not touch the liver" in change((150, 150, 0), (170, 150, 0)).text
        shorter = line.model_copy(update={"end": tuple(np.average([line.start, line.end], 0, [1, 9]))})
        change(shorter.start, shorter.end).raise_for_status()
        assert_measured(site.work()["result"], shorter)


@pytest.mark.parametrize("text", ["look here", "12 mm²", "3 cm2"])
def test_an_arrow_or_an_area_is_no_length(drawn, text):
    assert lengths_in(presentation_state(*drawn, text)) == []
