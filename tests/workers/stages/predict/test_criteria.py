import itertools

import pytest

from hepacs.domain.evidence import Evidence
from hepacs.models.registry import Registry
from hepacs.report.document import Part
from hepacs.report.narrative import document_of
from hepacs_workers.stages.predict import predict
from tests.support.cases import record, scan

ALL_NO = {"unclear_border": "no", "satellites": "no", "expected_margin": 1}


def advice(images=None, **values):
    return predict(record(**values), Registry(), images).recommendation


@pytest.mark.parametrize(
    "finding",
    [
        {"unclear_border": "yes", "capsule": "no"},
        {"unclear_border": "yes"},
        {"satellites": "yes"},
        {"expected_margin": 0.9},
        {"expected_margin": "<1"},
    ],
)
@pytest.mark.parametrize("others", [{}, ALL_NO])
def test_any_yes_of_a_reader_gives_a_final_ar_whatever_the_image_says(finding, others):
    given = advice(scan(evidence=Evidence.UNVALIDATED), **others | finding)
    assert (given.choice, given.evidence, given.would_settle) == ("AR", "published", [])


@pytest.mark.parametrize(
    "finding", [{}, {"unclear_border": "yes", "capsule": "yes"}, {"expected_margin": ">1"}]
)
def test_all_no_of_a_reader_gives_a_final_nar_whatever_the_image_says(finding):
    given = advice(scan(border="yes", satellites="yes"), **ALL_NO | finding)
    assert (given.choice, given.evidence) == ("NAR", "published")
    assert {criterion.source for criterion in given.criteria} == {"reader"}


@pytest.mark.parametrize(
    ("border", "satellites"), list(itertools.product(["yes", "no", "unknown"], repeat=2))
)
def test_the_image_alone_never_gives_a_final_choice(border, satellites):
    given = advice(scan(border=border, satellites=satellites, evidence=Evidence.SITE))
    answers = {border, satellites}
    expected = (
        "provisional_AR" if "yes" in answers else "provisional_NAR" if answers == {"no"} else "indeterminate"
    )
    assert (given.choice, given.evidence) == (expected, "unvalidated")
    assert len(given.would_settle) == 4
    assert (given.criteria[2].name, given.criteria[2].answer) == ("narrow_margin", "unknown")


def test_a_readers_no_replaces_the_images_yes_and_leaves_the_rest_open():
    given = advice(scan(satellites="yes"), satellites="no", capsule="yes")
    assert (given.choice, given.would_settle) == ("provisional_NAR", ["the expected margin"])


def test_a_bound_that_cannot_tell_the_margin_settles_nothing():
    assert advice(**ALL_NO | {"expected_margin": "<2"}).choice == "provisional_NAR"


def test_no_capsule_alone_is_not_the_criterion():
    assert advice(capsule="no", satellites="no", expected_margin=2).choice == "indeterminate"


def test_nothing_is_said_of_a_capsule_that_nobody_looked_for():
    assert (
        advice(unclear_border="yes", satellites="yes").grounds
        == "A reader found: unclear border; satellite foci."
    )
    assert "with no capsule" in advice(unclear_border="yes", capsule="no").grounds


@pytest.mark.parametrize("capsule", [{}, {"capsule": "no"}])
@pytest.mark.parametrize(("reader", "image"), [({"unclear_border": "yes"}, "no"), ({}, "yes")])
def test_the_report_says_no_capsule_only_where_a_reader_did(reader, image, capsule):
    document = document_of(predict(record(**reader | capsule), Registry(), scan(border=image)))
    label = "Unclear border with no capsule" if capsule else "Unclear border"
    assert f"\n  {label}: yes" in document.text
    assert ("no capsule" in document.text) == bool(capsule)
    coded = [
        each.code for each, _ in document.statements(Part.DECISION) if each.code.value == "unclear_border"
    ]
    assert [code.meaning for code in coded] == [label]


@pytest.mark.parametrize(("provenance", "count"), [("automatic", 1), ("accepted", 4)])
def test_a_typed_number_of_tumours_does_not_hide_confirmed_lesions(provenance, count):
    images = scan((40, 20, 20, 20))
    images.measurements.lesions[:] = [
        each.model_copy(update={"provenance": provenance}) for each in images.lesions
    ]
    found = predict(record(tumour_count=1), Registry(), images)
    assert (found.recommendation is None) == (count == 4)
    assert any("confirmed 4 lesions" in each.reason for each in found.withheld) == (count == 4)
