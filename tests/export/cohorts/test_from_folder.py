import json
import shutil
from datetime import datetime, timedelta

import pydicom
import pytest

from hepacs.clinical.table import read_clinical_table
from hepacs.domain.errors import InputError
from hepacs.imaging.dicom.instances import files_in
from hepacs_export.cohorts.folder import FolderArchive, find_studies
from hepacs_export.cohorts.history import Omissions
from hepacs_export.cohorts.phantoms import write_past
from hepacs_export.cohorts.table import read_cohort
from tests.support.shell import hepacs_here


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    write_past(folder := tmp_path_factory.mktemp("generated"), 4, 0)
    return folder


@pytest.fixture
def scans(generated, tmp_path):
    return shutil.copytree(generated / "past", tmp_path / "scans")


def build(scans, table, name="cohort.csv"):
    out = scans.with_name(name)
    options = "--masks", "--arterial-only", "--json", "--who"
    return json.loads(hepacs_here("cohort", "build", scans, "--clinical", table, "--out", out, *options)), out


def test_bad_studies_are_counted_and_the_others_are_used(generated, scans):
    shutil.copy(scans / "PAST-0-0002" / "mask.nii.gz", scans / "PAST-0-0002" / "second_seg.nii.gz")
    (scans / "PAST-0-0003" / "mask.nii.gz").write_bytes(b"not a mask")
    (scans / "PAST-0-0004" / "9.dcm").write_bytes((scans / "PAST-0-0004" / "9.dcm").read_bytes()[:3000])
    (scans / "notes.txt").write_text("exported on Friday")
    shutil.copytree(generated / "new" / "NEW-1", scans / "deep" / "down")
    summary, out = build(scans, generated / "past.csv")
    assert {each["where"].removeprefix(str(scans)): each["reason"] for each in summary["who"]} == {
        "/PAST-0-0002": "the study has several masks",
        "/PAST-0-0003": "the scan, its mask or its clinical data cannot be used",
        "/PAST-0-0004": "the analysis ended in failed",
        "/deep/down": "no clinical data has the scan's patient ID",
    }
    cohort = read_cohort(out)
    assert (len(cohort.patients), len(cohort.feature_names), cohort.info.generated) == (1, 980, True)
    assert summary["masks"] == {"a person": 1}
    assert "PAST" not in out.read_text() + out.with_suffix(".json").read_text()
    assert len(list(scans.parent.iterdir())) == 4 and cohort.omitted


def test_a_seg_counts_as_a_mask_and_a_table_is_read_as_people_save_it(generated, tmp_path):
    shutil.copytree(generated / "new" / "NEW-1", scans := tmp_path / "scans")
    clean, saved = tmp_path / "clean.csv", tmp_path / "saved.csv"
    today = pydicom.dcmread(scans / "1.dcm").StudyDate
    day = datetime.strptime(today, "%Y%m%d") + timedelta(5)
    clean.write_text(f"patient_id,afp [ng/mL],operation,operation_date\nNEW-1,3.5,NAR,{day:%Y-%m-%d}\n")
    saved.write_text(
        f"Liver unit\n\nPatient ID;AFP (ng/mL);Surgery type;Date of surgery\n\n"
        f"NEW-1;3,5;Wedge;{day:%d.%m.%Y}\n"
    )
    (summary, first), (_, second) = build(scans, clean), build(scans, saved, "second.csv")
    assert summary["masks"] == {"a person": 1} and first.read_text() == second.read_text()
    assert read_cohort(first).patients[0].record.number("afp") == 3.5


def test_masks_are_used_only_when_vouched_for_and_never_on_a_guess(scans):
    assert not any(scan.content.masks for scan in find_studies(files_in(scans), with_masks=False))
    (scans / "PAST-0-0001" / "mask.nii.gz").rename(scans / "mask.nii.gz")
    with pytest.raises(InputError, match="could belong to 4 studies"):
        find_studies(files_in(scans), with_masks=True)
    with pytest.raises(InputError, match="No study has a mask"):
        find_studies(scans.glob("*/1.dcm"), with_masks=True)


def test_one_id_from_two_issuers_is_two_patients_only_if_the_table_says_whose_row_it_is(scans, tmp_path):
    files = sorted(scans.glob("*/1.dcm"))[:2]
    for path, issuer in zip(files, "AB", strict=True):
        image = pydicom.dcmread(path)
        image.PatientID, image.IssuerOfPatientID = "7", issuer
        image.save_as(path)

    def histories(text):
        (table := tmp_path / "table.csv").write_text(text)
        archive = FolderArchive(find_studies(files, False), read_clinical_table(table), None, True, False)
        found = archive.histories(omissions := Omissions())
        return [
            (each.scans[0].patient.issuer, each.observations[0].value) for each in found
        ], omissions.counts

    assert histories("patient_id,issuer,operation\n7,B,NAR\n7,A,AR") == ([("A", "AR"), ("B", "NAR")], {})
    doubt = "one patient ID has several issuers, and some scans or rows name none"
    assert histories("patient_id,operation\n7,AR") == ([], {doubt: 1})
