import gzip
import io
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest

from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.instances import files_in, read_instances
from hepacs.imaging.dicom.pixels import load_volume
from hepacs.imaging.dicom.stacks import find_stacks
from hepacs.imaging.files import write_volume
from hepacs.imaging.volume import Geometry, Volume
from hepacs.settings import Settings
from hepacs_service.console import staging
from hepacs_service.console.operations import unpacking, uploads
from hepacs_service.console.operations.uploads import ScanFacts
from hepacs_workers.phantom import write_study
from tests.support.console import add_job, add_user, client, console_site
from tests.support.servers import wait_for
from tests.support.site import SMALL

TINY = {"matrix": 32, "slices": 6}


@pytest.fixture
def prepare(tmp_path):
    settings = Settings(data_dir=tmp_path, console={"max_unpacked_mb": 2}, listener={"min_free_disk_mb": 1})

    def prepared(*contents, **facts):
        (folder := tmp_path / "upload").mkdir()
        names = {folder / f"file {number}": f"IM{number}" for number in range(len(contents))}
        for path, content in zip(names, contents, strict=True):
            path.write_bytes(content)
        return uploads.prepare(settings, names, ScanFacts(**facts))

    return prepared


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    files = write_study(tmp_path_factory.mktemp("tiny"), **TINY)
    return [file.read_bytes() for file in files]


def zipped(*contents, method=zipfile.ZIP_DEFLATED, name="{}.dcm"):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for number, content in enumerate(contents):
            archive.writestr(name.format(number), content)
    return packed.getvalue()


def tarred(*contents, mode="w:gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for number, content in enumerate(contents):
            (member := tarfile.TarInfo(f"../{number}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def volume_of(unpacked):
    (stack,) = find_stacks(read_instances(unpacked.files)[0])
    assert stack.count_is_met
    return load_volume(stack)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda images: [], "no CT or MR image"),
        (lambda images: [zipped(bytes(2**22))], "over the limit of 2 MB"),
        (lambda images: [zipped(bytes(1_500_000))] * 2, "over the limit of 2 MB"),
        (lambda images: [gzip.compress(bytes(2**22))], "over the limit of 2 MB"),
        (lambda images: [zipped(gzip.compress(bytes(2**22)))], "over the limit of 2 MB"),
        (lambda images: [zipped(*[b""] * 21)], "over the limit of 20 files"),
        (lambda images: [zipped(*images)[:-100]], "damaged or cut short"),
        (lambda images: [zipped(*images, method=zipfile.ZIP_BZIP2)], "unusual method"),
        (lambda images: [zipped(zipped(*images), name="inner.zip")], "holds another"),
        (lambda images: [*images[1:], images[0][:-50]], "“IM5” is truncated"),
        (lambda images: [tarred(*images, mode="w")[:12_000]], "damaged or cut short"),
        (lambda images: [tarred(*images)[:-200]], "damaged or cut short"),
        (lambda images: [tarred(bytes(2**22))], "over the limit of 2 MB"),
        (lambda images: [b"7z\xbc\xaf"], "“IM0” is a 7z archive"),
        (
            lambda images: [*images[1:], images[0].replace(b"PHANTOM-1", b"PHANTOM-2")],
            "2 studies or patients",
        ),
        (lambda images: [*images, bytes(344) + b"n+1\0"], "more than one scan"),
        (lambda images: [bytes(344) + b"n+1\0"], "not a readable NIfTI"),
    ],
)
def test_a_bad_upload_gets_its_cause(prepare, images, monkeypatch, files, cause):
    monkeypatch.setattr(unpacking, "MOST_FILES", 20)
    with pytest.raises(InputError, match=cause):
        prepare(*files(images))


@pytest.mark.parametrize(
    "files",
    [
        lambda images: [tarred(*images)],
        lambda images: [tarred(*images, mode="w")],
        lambda images: [gzip.compress(each) for each in images],
        lambda images: [zipped(*images, zipped(*[b"class"] * 30), b"\x1f\x8b damaged", name="{}.zip")],
        lambda images: [*images, zipped(*[b"class"] * 30)],
    ],
    ids=["tar.gz", "tar", "each gzipped", "zipped CD with a viewer", "CD with a viewer"],
)
def test_a_scan_is_found_however_it_is_packed(prepare, images, monkeypatch, files):
    monkeypatch.setattr(unpacking, "MOST_FILES", 20)
    assert volume_of(prepare(*files(images))).geometry.shape == (6, 32, 32)


def test_a_damaged_image_of_another_series_is_named_and_refuses_nothing(tmp_path):
    files = write_study(tmp_path / "study", phases=("arterial", "portal"), **SMALL)
    files[-1].write_bytes(files[-1].read_bytes()[:-5000])
    files[-2].write_bytes(files[-2].read_bytes()[:200])
    with console_site(tmp_path / "site") as site:
        http = client(site, add_user(site, "clinician"))
        upload = f"/api/v1/uploads/{http.post('/api/v1/uploads').json()['upload']}"
        for file in files:
            http.post(f"{upload}/files", content=file.read_bytes(), headers={"X-File-Name": file.name})
        refused = http.post(f"{upload}/analysis", json={"contrast_agent": "a\\b"}).json()
        assert "backslash" in refused["fields"]["contrast_agent"]
        answer = (
            http.post(f"{upload}/analysis", json={"contrast_agent": "Iomeron®"}).raise_for_status().json()
        )
        assert [each.split("”")[0][1:] for each in answer["unread"]] == [file.name for file in files[-2:]]
        job = site.work()
    assert job["status"] == "done", job["reason"]
    assert [each["images"] for each in job["result"]["series"] if each["chosen"]] == [SMALL["slices"]]


def test_dicom_keeps_its_pixels_and_shares_no_identifier_with_pacs(prepare, images, tmp_path):
    unpacked = prepare(zipped(*images, name="../../{}.dcm"), b"notes")
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / "upload"}
    copies = sorted(map(pydicom.dcmread, unpacked.files), key=lambda image: image.InstanceNumber)
    for original, copy in zip((pydicom.dcmread(io.BytesIO(each)) for each in images), copies, strict=True):
        assert (copy.PixelData, copy.PatientName) == (original.PixelData, original.PatientName)
        for keyword in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            assert copy.get(keyword) != original.get(keyword)
    assert volume_of(unpacked).geometry.shape == (6, 32, 32)


@pytest.mark.parametrize(
    ("modality", "scale", "tolerance"), [("CT", 1, 0), ("MR", 1e-4, 1e-5), ("MR", 300, 20)]
)
@pytest.mark.parametrize(
    "axes", [np.diag([0.7, 0.9, 2.5]), np.diag([-0.7, -0.9, 2.5]), np.diag([0.7, -0.9, 2.5])[[2, 0, 1]]]
)
def test_each_voxel_of_a_nifti_keeps_its_value_and_its_place(
    prepare, tmp_path, modality, scale, tolerance, axes
):
    voxels = (np.random.default_rng(0).integers(-1024, 3000, (5, 7, 9)) * scale).astype(np.float32)
    affine = np.block([[axes, np.array([[10], [-20], [30]])], [np.array([0, 0, 0, 1])]])
    write_volume(Volume(voxels, Geometry(voxels.shape, affine), modality), tmp_path / "scan.nii.gz")
    read = volume_of(prepare((tmp_path / "scan.nii.gz").read_bytes(), modality=modality))
    places = np.vstack([np.indices(voxels.shape).reshape(3, -1)[::-1], np.ones(voxels.size)])
    there = np.linalg.solve(read.geometry.affine, affine @ places)[2::-1]
    assert read.modality == modality and np.abs(there - np.rint(there)).max() < 1e-3
    assert np.abs(read.voxels[tuple(np.rint(there).astype(int))] - voxels.ravel()).max() <= tolerance


def test_a_real_series_is_the_same_volume_after_its_upload(real_series, tmp_path):
    original = real_series("sparse_ct")
    (folder := tmp_path / "upload").mkdir()
    shutil.make_archive(folder / "scan", "zip", original)
    settings = Settings(data_dir=tmp_path, listener={"min_free_disk_mb": 1})
    unpacked = uploads.prepare(settings, {folder / "scan.zip": "scan.zip"}, ScanFacts(name="Ärztin 王"))
    before, after = (
        find_stacks(read_instances(files)[0])[0] for files in (files_in(original), unpacked.files)
    )
    assert np.array_equal(load_volume(before).voxels, load_volume(after).voxels)
    assert np.array_equal(before.geometry.affine, after.geometry.affine)
    assert pydicom.dcmread(unpacked.files[0]).PatientName == "Ärztin 王"


def test_the_limit_as_sent_holds_across_files_and_without_a_length(tmp_path):
    with console_site(tmp_path, console={"max_upload_mb": 1}) as site:
        http, other = (client(site, add_user(site, "clinician", name)) for name in ("one", "other"))
        for content in (bytes(600_000), iter([bytes(300_000)] * 2)):
            files = f"/api/v1/uploads/{http.post('/api/v1/uploads').json()['upload']}/files"
            assert other.post(files, content=b"x").status_code == 404
            assert http.post(files, content=bytes(600_000)).json() == {"files": 1, "bytes": 600_000}
            refused = http.post(files, content=content)
            assert refused.status_code == 413 and "limit of 1 MB" in refused.json()["detail"]
            assert http.post(files, content=b"x").status_code == 404
        for _ in range(9):
            http.post("/api/v1/uploads").raise_for_status()
        assert len(list((site.settings.data_dir / "uploads").iterdir())) == 5


def test_signing_is_answered_while_more_uploads_wait_than_the_server_has_threads(tmp_path, monkeypatch):
    started, finish = [], threading.Event()

    def prepare_slowly(*_):
        started.append(True)
        finish.wait()
        raise InputError("no image")

    monkeypatch.setattr(uploads, "prepare", prepare_slowly)
    monkeypatch.setattr(staging, "_MOST_OPEN", 100)
    with console_site(tmp_path) as site, ThreadPoolExecutor(45) as threads:
        http = client(site, add_user(site, "clinician"))
        keys = [http.post("/api/v1/uploads").json()["upload"] for _ in range(45)]
        waiting = [threads.submit(http.post, f"/api/v1/uploads/{key}/analysis", json={}) for key in keys]
        try:
            wait_for(lambda: started, "the first upload")
            answer = http.post(
                f"/api/v1/cases/{add_job(site, signed_by='A')}/sign-off", json={"result_id": 1}
            )
            assert "signed" in answer.json()["detail"] and len(started) == 1
        finally:
            finish.set()
        assert {each.result().status_code for each in waiting} == {422}
