"""Patients and scans for the prediction, without any images."""

from hepacs.clinical.observation import Observation
from hepacs.clinical.record import ClinicalRecord
from hepacs.clinical.values import read_value
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.evidence import Evidence
from hepacs.domain.result import Criterion, Diameter, Features, Lesion, Measurements, Source
from hepacs_workers.stages.predict import ScanEvidence

RADIOMICS_SETTINGS = {"bin_width": 5.0, "spacing": [1.0, 1.0, 1.0]}


def record(**values):
    """Each value as a table would give it, in the vocabulary's unit."""
    readings = [
        read_value([VARIABLES[name]], str(value), VARIABLES[name].unit, decimal_mark=".")
        for name, value in values.items()
    ]
    known = [Observation(each.variable.name, each.value, "table", each.comparator) for each in readings]
    return ClinicalRecord().filled_with(each.as_input() for each in known)


def scan(
    sizes_mm=(40,),
    doubtful_mm=(),
    border="no",
    satellites="no",
    evidence=Evidence.PUBLIC_DATA,
    features=None,
    settings=RADIOMICS_SETTINGS,
    degenerate=(),
    **source,
):
    lesions = [
        Lesion(
            number=number,
            volume_ml=0.5 * (size / 10) ** 3,
            long_axis_mm=size,
            long_axis=Diameter(slice_index=0, start=(0, 0), end=(size, 0)),
            doubtful=number > len(sizes_mm),
            is_index=number == 1 and bool(sizes_mm),
        )
        for number, size in enumerate([*sizes_mm, *doubtful_mm], 1)
    ]
    criteria = [
        Criterion(name="unclear_border", answer=border, source="image"),
        Criterion(name="satellites", answer=satellites, source="image"),
    ]
    source = {"modality": "MR", "contrast": "extracellular"} | source
    return ScanEvidence(
        Source(study_instance_uid="1.2", series_instance_uid="1.2.3", sop_instance_uids=[], **source),
        Measurements(liver_volume_ml=1500, tumour_free_volume_ml=1408, lesions=lesions, criteria=criteria),
        features
        and Features(values=features, settings=settings, engine="hepacs", degenerate=list(degenerate)),
        evidence,
    )


def figures(prediction):
    return {(each.endpoint, each.months, each.operation): each for each in prediction.survival}


def reasons(prediction):
    return " | ".join(f"{each.what}: {each.reason}" for each in prediction.withheld)


def assert_in_order(prediction):
    by_horizon = figures(prediction)
    for (endpoint, months, operation), estimate in by_horizon.items():
        assert 0 < estimate.lower <= estimate.probability <= estimate.upper < 1
        above = [
            by_horizon.get((endpoint, months - 12, operation)),
            by_horizon.get(("OS", months, operation)),
        ]
        for other in filter(None, above):
            for end in ("probability", "lower", "upper"):
                assert getattr(estimate, end) <= getattr(other, end)
