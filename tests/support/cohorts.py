"""A generated cohort with planted effects."""

import numpy as np

from hepacs.clinical.observation import Observation
from hepacs.clinical.record import ClinicalRecord
from hepacs_export.cohorts.phantoms import generated_outcomes
from hepacs_export.cohorts.table import Participant

_SOURCE = "generated"
# Median and spread on the log scale of variables that have no effect.
_BYSTANDERS = {
    "age": (58, 0.15),
    "albumin": (42, 0.05),
    "bilirubin": (12, 0.25),
    "direct_bilirubin": (4, 0.2),
    "ast": (28, 0.4),
    "ggt": (46, 0.7),
    "pt": (11.6, 0.06),
    "inr": (1.02, 0.06),
    "cea": (2.3, 0.5),
    "wbc": (5.2, 0.3),
    "platelets": (150, 0.35),
    "bmi": (24, 0.12),
    "tumour_size": (4, 0.5),
}


def generated_patients(count, features, seed=0):
    """The first feature decides the operation. The second, and AFP, raise the hazards. The rest is noise."""
    random = np.random.default_rng([seed, 1])
    values, log_afp = random.normal(size=(count, len(features))), random.normal(size=count)
    clinical = {
        name: median * np.exp(random.normal(0, spread, count))
        for name, (median, spread) in _BYSTANDERS.items()
    }
    clinical |= {"afp": 40 * np.exp(1.8 * log_afp), "tumour_count": random.choice([1.0, 1, 1, 2], count)}
    outcomes = generated_outcomes(1.8 * values[:, 0] - 0.4, 1.1 * values[:, 1] + 0.7 * log_afp, seed)
    patients = []
    for row, outcome in enumerate(outcomes):
        known = [
            Observation(name, round(float(column[row]), 2), _SOURCE) for name, column in clinical.items()
        ]
        record = ClinicalRecord().filled_with(each.as_input() for each in known)
        patients.append(Participant(record, outcome, dict(zip(features, values[row].tolist(), strict=True))))
    return patients
