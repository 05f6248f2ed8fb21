"""Results with made-up figures, for testing how they are shown."""

import datetime as dt

from hepacs.domain.evidence import Evidence
from hepacs.domain.result import (
    ClinicalInput,
    Contribution,
    Criterion,
    Finding,
    ModelUse,
    Prediction,
    Recommendation,
    SurvivalEstimate,
    Withheld,
)

SEGMENTER = ModelUse(family="segmenter", name="segmenter", version="1", evidence=Evidence.PUBLIC_DATA)


def estimate(endpoint, months, probability, operation="any", evidence=Evidence.PUBLIC_DATA):
    lower, upper = max(probability - 0.087, 0), min(probability + 0.079, 1)
    figures = {"probability": probability, "lower": lower, "upper": upper}
    return SurvivalEstimate(
        endpoint=endpoint, months=months, operation=operation, evidence=evidence, **figures
    )


_CURVE = [("OS", 36, 0.713), ("RFS", 12, 0.682), ("RFS", 24, 0.541), ("RFS", 36, 0.436)]

FIRST_DAY = Prediction(
    recommendation=Recommendation(
        choice="provisional_AR",
        evidence=Evidence.UNVALIDATED,
        grounds="The image suggests satellite foci, and any one criterion calls for anatomical resection",
        criteria=[
            Criterion(name="unclear_border", answer="no", source="image", detail="sharp and regular"),
            Criterion(name="satellites", answer="yes", source="image", detail="1 within 2 cm"),
            Criterion(name="narrow_margin", answer="unknown", source="none"),
        ],
        would_settle=["satellite foci", "capsule", "expected margin"],
    ),
    survival=[estimate(*point) for point in _CURVE],
    unchecked=["Child-Pugh A", "ICG R15 under 10%", "no metastasis"],
    inputs=[ClinicalInput(name="age", label="Age", value=64, unit="a", source="DICOM header")],
    models=[
        SEGMENTER,
        ModelUse(family="survival", name="pooled", version="2", evidence=Evidence.PUBLIC_DATA),
    ],
)

_LAB = {"source": "HL7", "date": dt.date(2026, 11, 30)}
EVERYTHING = FIRST_DAY.model_copy(
    update={
        "hcc_recorded": True,
        "recommendation": FIRST_DAY.recommendation.model_validate(
            FIRST_DAY.recommendation.model_dump()
            | {
                "choice": "NAR",
                "evidence": Evidence.SITE,
                "probability_ar": 0.337,
                "contributions": [Contribution(name="Sphericity", effect=-0.12)],
            }
        ),
        "survival": [
            estimate(endpoint, months, probability + shift, operation, Evidence.SITE)
            for operation, shift in (("AR", 0.06), ("NAR", -0.05))
            for endpoint, months, probability in _CURVE
        ],
        "findings": [
            Finding(
                family="score", name="albi", label="ALBI score", value=-2.6431, unit="1", evidence="published"
            ),
            Finding(family="score", name="bclc", label="BCLC stage", value="A", evidence="published"),
            Finding(
                family="microvascular_invasion",
                name="probability",
                label="Probability of microvascular invasion",
                value=0.321,
                lower=0.22,
                upper=0.41,
                unit="1",
                evidence="public-data",
            ),
        ],
        "withheld": [Withheld(what="five-year survival", reason="follow-up in training was too short")],
        "inputs": [
            *FIRST_DAY.inputs,
            ClinicalInput(name="afp", label="AFP", value=1210, unit="ng/mL", comparator=">", **_LAB),
            ClinicalInput(name="albumin", label="Albumin", value=41.5, unit="g/L", **_LAB),
            ClinicalInput(name="cirrhosis", label="Cirrhosis", value=True, source="form"),
        ],
    }
)
