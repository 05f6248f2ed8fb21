import datetime as dt
import json
import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pypdfium2
import pytest

from hepacs.domain import codes
from hepacs.domain.errors import InputError
from hepacs.domain.identity import is_own_output
from hepacs.domain.result import DISCLAIMER, Choice
from hepacs_workers.writers import write_rejection_note, write_verified_copies
from tests.support.reports import content_items, dciodvfy_errors, named, small_case, small_images
from tests.support.results import EVERYTHING, FIRST_DAY
from tests.support.servers import program

VOLUME, LONG_AXIS, GROUP = "118565006", "103339001", "125007"


def texts(report):
    return [item.TextValue for item in content_items(report) if item.ValueType == "TEXT"]


def figure(report, code_value):
    """As a viewer prints it, and exactly."""
    (item,) = named(report, code_value)
    return item.MeasuredValueSequence[0].NumericValue, item.MeasuredValueSequence[0].FloatingPointValue


def predecessors(report):
    series = [
        each for study in report.PredecessorDocumentsSequence for each in study.ReferencedSeriesSequence
    ]
    return [item.ReferencedSOPInstanceUID for each in series for item in each.ReferencedSOPSequence]


def answer(node, code_value):
    return named(node, code_value)[0].ConceptCodeSequence[0].CodeValue


def test_dcmqi_reads_the_same_numbers(everything, tmp_path):
    tool = Path(sys.executable).with_name("tid1500reader")
    report, out = everything.folder / "measurements.dcm", tmp_path / "read.json"
    subprocess.run([tool, "--inputDICOM", report, "--outputMetadata", out], check=True)
    groups = {group["ReferencedSegment"]: group for group in json.loads(out.read_text())["Measurements"]}
    read = {
        number: {
            (item["quantity"]["CodeValue"], item["units"]["CodeValue"]): float(item["value"])
            for item in group["measurementItems"]
        }
        for number, group in groups.items()
    }
    result, seg = everything.case.result, everything.read("seg")
    expected = {
        1: {(VOLUME, "cm3"): result.liver_volume_ml, ("tumour_free_vol", "cm3"): result.tumour_free_volume_ml}
    }
    for lesion in result.lesions:
        expected[lesion.number + 1] = {
            (VOLUME, "cm3"): lesion.volume_ml,
            (LONG_AXIS, "mm"): lesion.long_axis_mm,
        }
    expected[2]["QCFX", "1"] = 0.8731
    assert read == {number: pytest.approx(values, rel=1e-6) for number, values in expected.items()}
    for segment in seg.SegmentSequence:
        group = groups[segment.SegmentNumber]
        assert group["segmentationSOPInstanceUID"] == seg.SOPInstanceUID
        assert group["TrackingUniqueIdentifier"] == segment.TrackingUID


def test_each_volume_is_that_of_the_segment_it_names(first_day):
    seg = first_day.read("seg")
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    voxel_ml = np.prod([*measures.PixelSpacing, measures.SpacingBetweenSlices]) / 1000
    voxels = seg.pixel_array.reshape(len(seg.SegmentSequence), -1).sum(axis=1)
    groups = highdicom.sr.srread(
        first_day.folder / "measurements.dcm"
    ).content.get_volumetric_roi_measurement_groups()
    assert len(groups) == 4
    for group in groups:
        (number,) = group.referenced_segment.referenced_segment_numbers
        assert group.get_measurements()[0].value == pytest.approx(voxels[number - 1] * voxel_ml)


@pytest.mark.parametrize("name", ["measurements", "decision"])
def test_pixelmed_passes_tid_1500(everything, name):
    program("DicomSRValidator")
    # Debian's launcher fails on Java's default limits for style sheets.
    limits = [f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")]
    java = [program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *limits]
    validator = ["-cp", "/usr/share/java/pixelmed.jar", "com.pixelmed.validate.DicomSRValidator"]
    command = [*java, *validator, "-checktemplateid", everything.folder / f"{name}.dcm"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {"Found Root Template TID_1500 (MeasurementReport)", "IOD validation complete"} <= set(lines)
    assert [line for line in lines if line.startswith("Error")] == []


def test_the_long_axis_is_drawn_on_its_image_at_its_length(first_day):
    case, lesion = first_day.case, first_day.case.result.lesions[0]
    (line,) = named(first_day.read("measurements"), LONG_AXIS)[0].ContentSequence
    ends = np.reshape(line.GraphicData, (2, 2))
    assert ends - 0.5 == pytest.approx(np.array([lesion.long_axis.start, lesion.long_axis.end]), abs=1e-3)
    length = np.linalg.norm((ends[1] - ends[0]) * case.volume.geometry.spacing[:2])
    assert length == pytest.approx(lesion.long_axis_mm, abs=0.01)
    image = line.ContentSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    assert image == case.stack.frames[lesion.long_axis.slice_index].string("SOPInstanceUID")


def test_on_coronal_images_a_point_marks_the_lesion_as_no_line_there_is_the_axial_diameter(tmp_path):
    images = small_images(axes=((2, 0, 0), (0, 0, -2), (0, 4, 0)))
    report = small_case(tmp_path / "in", images).write(tmp_path / "out").read("measurements")
    assert [item.ContentSequence[0].GraphicType for item in named(report, LONG_AXIS)] == ["POINT", "POINT"]


def test_the_livers_arrow_points_at_liver_and_not_at_a_lesion(first_day):
    (point,) = named(first_day.read("measurements"), VOLUME)[1].ContentSequence
    image = point.ContentSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    index = first_day.case.result.source.sop_instance_uids.index(image)
    column, row = map(int, point.GraphicData)
    assert first_day.case.segmentation.mask.labels[index, row, column] == 1


def test_each_group_has_what_ohif_needs(everything):
    tracked = []
    for name in ("measurements", "decision"):
        report = everything.read(name)
        assert report.ConceptNameCodeSequence[0].CodeValue == "126000"
        assert (report.VerificationFlag, len(named(report, "111028"))) == ("UNVERIFIED", 1)
        for group in named(report, GROUP):
            assert [item.ValueType for item in content_items(group)].count("SCOORD") == 1
            tracked += [item.UID for item in named(group, "112040")]
    assert len(set(tracked)) == len(tracked) == 5


def test_the_decision_carries_the_whole_prediction(everything):
    report = everything.read("decision")
    assert (answer(report, "recommendation"), answer(report, "hcc_recorded")) == ("NAR", "yes")
    assert answer(named(report, "recommendation")[0], "evidence") == "site"
    assert [answer(report, name) for name in codes.CRITERIA] == ["no", "yes", "unknown"]
    for estimate in EVERYTHING.survival:
        name = f"{estimate.endpoint}_{estimate.months}m_{estimate.operation}"
        exact = [figure(report, name + end)[1] / 100 for end in ("", "_lower", "_upper")]
        assert exact == pytest.approx([estimate.probability, estimate.lower, estimate.upper])
        assert answer(named(report, name)[0], "evidence") == "site"
    assert [figure(report, f"OS_36m_AR{end}")[0] for end in ("", "_lower", "_upper")] == [75, 65, 90]
    assert figure(report, "probability_AR") == (35, pytest.approx(33.7))
    assert figure(report, "score.albi")[1] == -2.6431
    assert figure(report, "microvascular_invasion.probability_upper") == (45, pytest.approx(41))
    (stage,) = named(report, "score.bclc")
    assert (stage.TextValue, answer(stage, "evidence")) == ("A", "published")
    assert {
        "Sphericity: 12 points towards NAR",
        "expected margin",
        "Satellite foci: yes (estimated from the image; 1 within 2 cm)",
        "Figures by operation describe patients who had it, not the effect of choosing it.",
        "Five-year survival: follow-up in training was too short",
        "Assumed, but not recorded: no metastasis",
        "AFP: >1210 ng/mL (HL7, 2026-11-30)",
        "pooled 2 [public-data]",
        DISCLAIMER,
    } <= set(texts(report))
    assert EVERYTHING.recommendation.grounds in named(report, "summary")[0].TextValue


@pytest.mark.parametrize("choice", [Choice.PROVISIONAL_NAR, Choice.INDETERMINATE])
def test_a_choice_that_is_not_final_never_has_the_code_of_one(small, choice, tmp_path):
    advice = FIRST_DAY.recommendation.model_copy(update={"choice": choice})
    report = small.saying(recommendation=advice).write(tmp_path).read("decision")
    used = {element.value for element in report.iterall() if element.keyword == "CodeValue"}
    assert used & set(Choice) == {choice}
    assert named(report, "summary")[0].TextValue.startswith("If this lesion is HCC")


WHEN = dt.datetime(2027, 2, 3, 4, 5, 6, tzinfo=dt.UTC)


def sign(folder, person="Dr Zoë 山田"):
    paths = write_verified_copies(folder, person=person, organization="General Hospital", at=WHEN)
    return {path.name: path for path in paths}


def test_every_file_has_a_signed_copy_that_names_the_person(everything, tmp_path):
    copies = sign(shutil.copytree(everything.folder, tmp_path / "result"))
    pdf = copies.pop("verified-report.pdf").read_bytes()
    (sheet,) = pypdfium2.PdfDocument(pdf)
    page = " ".join(sheet.get_textpage().get_text_bounded().split())
    assert "Signed by Dr Zoë 山田 on 2027-02-0" in page and "unverified" not in page.lower()
    assert "Not a certified medical device" in page and "Tumour 1, axial, image 33" in page
    read = {name: pydicom.dcmread(path) for name, path in copies.items()}
    assert len(read) == 5
    unsigned = {uid for path in everything.dicom_files for uid in uids_of(pydicom.dcmread(path))}
    for name, copy in read.items():
        assert dciodvfy_errors(copies[name]) == [] and is_own_output(copy)
        assert (
            copy.file_meta.MediaStorageSOPInstanceUID == copy.SOPInstanceUID and not uids_of(copy) & unsigned
        )
        words = " ".join(each.value for each in copy.iterall() if isinstance(each.value, str))
        assert "Signed by Dr Zoë 山田" in words and "unverified" not in words.lower(), name
    assert read["verified-report.dcm"].EncapsulatedDocument[: len(pdf)] == pdf
    drawn = np.asarray(sheet.render(scale=2).to_pil())
    assert np.array_equal(read["verified-summary.dcm"].pixel_array, drawn)
    assert read["verified-seg.dcm"].PixelData == everything.read("seg").PixelData
    segments = named(read["verified-measurements.dcm"], "121191")
    named_segs = {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in segments}
    assert named_segs == {read["verified-seg.dcm"].SOPInstanceUID}
    copy, original = read["verified.dcm"], everything.read("decision")
    (observer,) = copy.VerifyingObserverSequence
    assert (copy.VerificationFlag, observer.VerifyingObserverName.family_name) == ("VERIFIED", "Dr Zoë 山田")
    assert observer.VerificationDateTime == "20270203040506+0000"
    assert predecessors(copy) == [original.SOPInstanceUID]
    assert "Not a certified medical device" in named(copy, "disclaimer")[0].TextValue
    assert named(copy, "OS_36m_AR") == named(original, "OS_36m_AR")
    assert named(copy, "112040")[0].UID != named(original, "112040")[0].UID


def uids_of(output):
    return {output.SOPInstanceUID, output.SeriesInstanceUID}


def test_a_result_of_an_earlier_release_can_be_signed(tmp_path):
    (seg,) = (Path(__file__).parents[2] / "releases/0.2.0").rglob("seg.dcm.xz")
    for path in seg.parent.glob("[!v]*.dcm.xz"):
        (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    copies = sign(tmp_path)
    assert copies.keys() == {"verified-seg.dcm", "verified-measurements.dcm", "verified.dcm"}
    assert "unverified" not in " ".join(texts(pydicom.dcmread(copies["verified.dcm"]))).lower()


@pytest.mark.parametrize("person", ["", " ", "a\\b", "x" * 70])
def test_a_name_that_dicom_cannot_hold_is_refused(person, tmp_path):
    with pytest.raises(InputError, match="person's name"):
        sign(tmp_path, person)


def test_a_rejection_note_lists_what_was_sent(everything, tmp_path):
    sent = [pydicom.dcmread(path, stop_before_pixels=True) for path in everything.dicom_files]
    path = write_rejection_note(sent, tmp_path / "rejection.dcm")
    note = highdicom.ko.KeyObjectSelectionDocument.from_dataset(pydicom.dcmread(path))
    assert dciodvfy_errors(path) == []
    assert (note.ConceptNameCodeSequence[0].CodeValue, is_own_output(note)) == ("113037", True)
    assert len([item for item in note.ContentSequence if "ReferencedSOPSequence" in item]) == len(sent) == 5
    for header in sent:
        listed = note.resolve_reference(header.SOPInstanceUID)
        assert listed == (header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID)


def test_a_rejection_note_never_names_a_source_image(everything, tmp_path):
    headers = [everything.read("decision"), everything.case.stack.middle.instance.header]
    with pytest.raises(InputError, match="only objects that hepacs wrote"):
        write_rejection_note(headers, tmp_path / "rejection.dcm")
    with pytest.raises(InputError, match="one or more"):
        write_rejection_note([], tmp_path / "rejection.dcm")


def test_each_report_names_the_same_report_of_every_earlier_version(small, tmp_path):
    first = small.write(tmp_path / "1")
    second = small.saying(version=2).write(tmp_path / "2", [first.folder])
    third = small.saying(version=3).write(tmp_path / "3", [first.folder, tmp_path / "cleared", second.folder])
    for name in ("measurements", "decision"):
        assert "PredecessorDocumentsSequence" not in first.read(name)
        assert predecessors(third.read(name)) == [each.read(name).SOPInstanceUID for each in (first, second)]
        assert dciodvfy_errors(third.folder / f"{name}.dcm") == []
