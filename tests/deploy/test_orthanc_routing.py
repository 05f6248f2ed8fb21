"""The example routing script, in a real Orthanc."""

from pathlib import Path

import pydicom
import pytest
from pydicom.uid import generate_uid

from hepacs.store.tables import Role
from tests.support.servers import Orthanc, wait_for
from tests.support.site import Site, as_new_study, study  # noqa: F401
from tests.support.spool import stored

SCRIPT = Path(__file__).parents[2] / "deploy/routing/orthanc.lua"
PRIVATE = ["1.3.46.670589.11.0.0.12.2", "1.3.46.670589.11.0.0.12.4", "1.3.12.2.1107.5.9.1"]


@pytest.fixture
def routed(tmp_path):
    site = Site(tmp_path, listener={"max_object_mb": 1}, peer={"deliver": False})
    with Orthanc(tmp_path / "orthanc", site.port, LuaScripts=[str(SCRIPT)], StableAge=1) as orthanc:

        def upload(datasets):
            paths = [tmp_path / f"{each.SOPInstanceUID}.dcm" for each in datasets]
            for dataset, path in zip(datasets, paths, strict=True):
                dataset.StudyDescription = "Liver"
                dataset.save_as(path, enforce_file_format=True)
            orthanc.upload(paths)

        yield site, orthanc, upload


def count(site, role):
    return [each for each, _ in stored(site)].count(role)


def test_private_objects_and_one_that_is_refused_hold_back_no_image(routed, study):  # noqa: F811
    site, _, upload = routed
    images = [pydicom.dcmread(path) for path in study[:10]]
    for image, sop_class in zip(images[1::2], PRIVATE, strict=False):
        image.SOPClassUID = sop_class
        del image.PixelData
    for image in (images[0], images[-1]):
        image.PixelData += bytes(2**20)
    with site.running():
        upload(images)
        wait_for(lambda: (count(site, Role.IMAGE), count(site, Role.OTHER)) == (5, 3), "all that fit", 60)


def test_a_study_that_could_not_be_sent_goes_later(routed, study):  # noqa: F811
    site, orthanc, upload = routed
    upload([pydicom.dcmread(path) for path in study[:3]])
    wait_for(lambda: "Failure" in orthanc.http.get("/jobs?expand").text, "the first try", 60)

    def has_come():
        (other,) = as_new_study([pydicom.dcmread(study[0])], generate_uid())
        other.Modality = "US"
        upload([other])  # an Orthanc with no heartbeat looks when any study becomes stable
        return count(site, Role.IMAGE) == 3

    with site.running():
        wait_for(has_come, "the second try", 60)
    assert len(site.jobs()) == 1
