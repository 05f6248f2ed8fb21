import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepacs.clinical import scores
from hepacs.clinical.observation import Observation
from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.scores.formulas import FORMULAS
from hepacs.clinical.values import read_sent_value
from hepacs.clinical.variable import Kind
from hepacs.clinical.vocabulary import VARIABLES

CLEAR = {"macrovascular_invasion": "no", "metastasis": "no", "ecog": 0, "child_pugh": "A"}
CONFINED = CLEAR | {"adjacent_invasion": "no", "bilobar": "no"}
DRY = {"ascites": "none", "encephalopathy": "none"}
MELD = {"creatinine": "1.2 mg/dL", "bilirubin": "2 mg/dL", "inr": 1.3}


def record(**texts):
    readings = [
        read_sent_value([VARIABLES[name]], str(text), VARIABLES[name].unit) for name, text in texts.items()
    ]
    inputs = [
        Observation(each.variable.name, each.value, "test", each.comparator).as_input() for each in readings
    ]
    return ClinicalRecord().filled_with(inputs)


def score(name, **texts):
    found = scores.with_scores(record(**texts)).values.get(name)
    return found and (f"{found.comparator}{found.value}" if found.comparator else found.value)


def tumours(size, count=1):
    return {"tumour_size": size, "tumour_count": count}


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("albi", {"bilirubin": 15, "albumin": 40}, -2.624),
        ("albi_grade", {"bilirubin": 15, "albumin": 40}, 1),
        ("child_pugh_score", {"bilirubin": "2.5 mg/dL", "albumin": 32, "inr": 1.3, **DRY}, 7),
        ("child_pugh", {"bilirubin": "2.5 mg/dL", "albumin": 32, "inr": 1.3, **DRY}, "B"),
        ("child_pugh_score", {"bilirubin": "3 mg/dL", "albumin": "2.8 g/dL", "inr": 2.3, **DRY}, 8),
        ("child_pugh_score", {"bilirubin": "2 mg/dL", "albumin": "3.5 g/dL", "inr": 1.7, **DRY}, 8),
        *(
            ("child_pugh_score", {"bilirubin": bilirubin, "albumin": 40, "inr": 1, **DRY}, points)
            for bilirubin, points in ((33.9, 5), (34, 6), (51, 6), (51.4, 7), (52, 7))
        ),
        ("meld", MELD, 14),
        ("meld_na", {**MELD, "sodium": 134}, 17),  # 16.57 from 14, but 16.33 from the unrounded 13.73
        ("tnm5_stage", tumours(4) | CONFINED, "II"),
        ("tnm5_stage", tumours(3, 2) | CONFINED, "III"),
        ("tnm5_stage", tumours(1, 2) | CONFINED | {"bilobar": "yes"}, "IV"),
        ("tnm5_stage", tumours(4) | CONFINED | {"bilobar": "yes"}, "II"),
        (
            "cupi",
            tumours(3, 2) | CONFINED | DRY | {"symptoms": "no", "afp": 6, "bilirubin": 10, "alp": 80},
            -5,
        ),
        ("meld", {**MELD, "dialysis": "yes"}, 25),
        ("meld_na", {**MELD, "sodium": 133}, 17),
        ("meld_na", {"creatinine": 60, "bilirubin": 10, "inr": 1, "sodium": 125}, 6),
        ("fib4", {"age": 60, "ast": 50, "alt": 40, "platelets": 150}, 3.162),
        ("apri", {"ast": 50, "ast_upper_limit": 40, "platelets": 150}, 0.833),
        ("decompensation_risk", {"portal_hypertension": "no", "major_resection": "yes"}, "intermediate"),
        ("decompensation_risk", {"portal_hypertension": "no", "major_resection": "no", "meld": 9}, "low"),
        ("bclc", tumours(6) | CLEAR, "A"),
        ("bclc", tumours("20 mm") | CLEAR, "0"),
        ("bclc", tumours("30 mm", 3) | CLEAR, "A"),
        ("bclc", tumours(3.1, 2) | CLEAR, "B"),
        ("bclc", {"portal_vein_invasion": "yes", "ecog": 0, "child_pugh": "A"}, "C"),
        ("bclc", {"ecog": 3}, "D"),
        ("milan", tumours(3.2, 2), "outside"),
        ("milan", tumours(5) | CLEAR, "within"),
        ("up_to_seven", tumours(4.5, 2), "within"),
        ("ajcc_t", tumours(6) | CLEAR | {"adjacent_invasion": "no"}, "T1b"),
        ("ajcc_stage", {"distant_metastasis": "yes"}, "IVB"),
        ("okuda", {"over_half_of_liver": "no", "ascites": "yes", "albumin": 40, "bilirubin": 15}, "II"),
        ("clip", tumours(2, 2) | CLEAR | {"afp": 600, "over_half_of_liver": "no"}, 2),
        ("jis", tumours(4) | CLEAR | {"bile_duct_invasion": "no"}, 1),
        ("cupi", {"tnm5_stage": "II", "symptoms": "no", "afp": 600, "bilirubin": 10, "alp": 80, **DRY}, -5),
        ("afp_model", tumours(4) | {"afp": 300}, 3),
        ("galad", {"sex": "m", "age": 60, "afp": 20, "afp_l3": 5, "dcp_mass": 1}, 0.234),
        ("galad", {"sex": "m", "age": 60, "afp": 20, "afp_l3": 5, "dcp": 83}, None),
        ("standard_liver_volume", {"height": 170, "weight": 70}, 1280.41),
        ("planned_remnant", {"height": 170, "weight": 70, "remnant_volume": 640.2}, 50),
        ("bmi", {"height": 170, "weight": 70}, 24.22),
        ("plr", {"platelets": 150, "wbc": 5, "lymphocyte_share": 30}, 100),
    ],
)
def test_worked_examples_and_thresholds(name, inputs, expected):
    assert score(name, **inputs) == (
        pytest.approx(expected, abs=6e-4, rel=1e-4) if isinstance(expected, float | int) else expected
    )


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("afp_model", tumours(4) | {"afp": ">1210"}, 4),
        ("afp_model", tumours(4) | {"afp": ">1000"}, 4),
        ("afp_model", tumours(4) | {"afp": ">=1000"}, None),
        ("afp_model", tumours(4) | {"afp": "<200"}, None),
        ("albi_grade", {"bilirubin": "<5", "albumin": 40}, 1),
        ("albi_grade", {"bilirubin": "<20", "albumin": 40}, None),
        ("albi", {"bilirubin": "<10", "albumin": "<40"}, None),
        ("child_pugh_score", {"bilirubin": "<34", "albumin": ">3.5 g/dL", "inr": "<1.7", **DRY}, 5),
        ("child_pugh", {"bilirubin": "<2 mg/dL", "albumin": ">3.5 g/dL", "inr": "<1.7", **DRY}, "A"),
        ("child_pugh", {"bilirubin": 10, "albumin": 45, "inr": 1}, None),
        ("child_pugh", {"bilirubin": 60}, ">=B"),
        ("milan", tumours(2, "multiple") | CLEAR, None),
        ("milan", tumours(2), None),
        ("milan", {"tumour_size": ">5"}, "outside"),
        ("bclc", tumours(6), None),
        ("macrovascular_invasion", {"portal_vein_invasion": "no"}, None),
        ("macrovascular_invasion", {"macrovascular_invasion": "no", "hepatic_vein_invasion": "yes"}, True),
    ],
)
def test_a_bound_or_a_gap_decides_only_what_it_can(name, inputs, expected):
    assert score(name, **inputs) == expected


def test_a_score_of_a_bound_is_a_bound():
    assert score("albi", bilirubin="<10", albumin=40).startswith("<=-2.74")
    assert record(icg_r15="<10").span("icg_r15").below(10) is True
    assert record(icg_r15="<=10").span("icg_r15").below(10) is None
    assert record().span("icg_r15").below(10) is None


def test_of_a_stated_and_a_computed_stage_the_worse_stands():
    well = {"bilirubin": 10, "albumin": 45, "inr": 1, **DRY}
    assert score("child_pugh", child_pugh="B", **well) == "B"
    assert score("child_pugh", child_pugh="A", **well | {"bilirubin": 60}) == "B"


@pytest.mark.parametrize("name", FORMULAS)
@given(data=st.data())
def test_each_formula_moves_one_way_with_each_input(name, data):
    """Bounds are judged by the two extremes alone, which is right only if this holds."""
    formula, pairs = FORMULAS[name], []
    for variable in (VARIABLES[each] for each in formula.inputs):
        lowest, highest = variable.plausible
        if variable.kind is Kind.NUMBER:
            values = st.floats(lowest, highest) | st.floats(lowest, lowest + (highest - lowest) / 8)
        else:
            values = st.integers(lowest, min(highest, lowest + 20))
        pairs.append(
            sorted(data.draw(st.tuples(values, values)), reverse=variable.name in formula.falls_with)
        )
    best, worst = zip(*pairs, strict=True)
    assert formula.function(*best) <= formula.function(*worst)


def test_a_score_knows_what_it_rests_on():
    scored = scores.with_scores(record(bilirubin=15, albumin=40, **tumours(8), creatinine=70, inr=1))
    assert scored.values["meld"].label == "MELD, if not on dialysis"
    assert [each.name for each in scores.inputs_of("albi_grade", scored)] == ["bilirubin", "albumin"]
    assert scores.with_scores(scored) == scored
    assert scores.with_scores(ClinicalRecord()).values == {}
