"""Cohorts whose true survival is known, to see whether the estimates for each operation can be trusted."""

import numpy as np
from scipy.special import expit

from hepacs_export.evaluation.survival import FollowUp
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.recipes.resection.architectures import architecture_of
from hepacs_export.tabular.recipes.resection.fitting import Fitter
from hepacs_export.tabular.recipes.resection.site import RADIOMICS_CLINICAL
from hepacs_workers.stages.predict.targets import horizons_of

_NOISE = ("age", "albumin", "bilirubin", "ast", "ggt", "pt", "inr", "platelets", "wbc", "bmi")
_GROUPS, _ALIKE = 20, 10
NAMES = [
    *("tumour_size", "afp", "tumour_count", *_NOISE),
    *(f"original_glcm_Feature{number}" for number in range(_GROUPS * _ALIKE)),
]
# Weibull's scale in months, and shape. Recurrence comes early, and death late.
_RECURRENCE, _DEATH = (55, 0.8), (75, 1.2)


def simulated_cohort(count, hazard_ratio, random):
    """The patients, and the true survival of each for any horizon.

    Size, AFP, number and one group of features raise the hazards, and larger tumours get AR more often.
    Another group of features follows the size. `hazard_ratio` is that of AR against NAR.
    """
    size, afp, several = *random.normal(size=(2, count)), random.random(count) < 0.25
    groups = np.c_[size, random.normal(size=(count, _GROUPS - 1))]
    features = groups.repeat(_ALIKE, axis=1) + random.normal(0, 0.3, (count, _GROUPS * _ALIKE))
    noise = random.lognormal(3, 0.3, (count, len(_NOISE)))
    values = np.c_[4.5 * np.exp(0.5 * size), 40 * np.exp(2 * afp), 1 + several, noise, features]
    risk = np.exp(0.4 * size + 0.3 * afp + 0.4 * (several - 0.25) + 0.5 * groups[:, 1])
    anatomical = random.random(count) < expit(1.2 * size)
    own = risk * hazard_ratio ** (anatomical - 0.5)
    back, dead = (
        scale * (random.exponential(size=count) / own) ** (1 / shape)
        for scale, shape in (_RECURRENCE, _DEATH)
    )
    lost, times = random.uniform(12, 96, count), {"OS": dead, "RFS": np.minimum(back, dead)}
    follow_up = {name: FollowUp(np.minimum(time, lost), time <= lost) for name, time in times.items()}

    def truth(horizon):
        causes = [_DEATH, _RECURRENCE] if horizon.endpoint == "RFS" else [_DEATH]
        hazard = sum((horizon.months / scale) ** shape for scale, shape in causes)
        return np.exp(-hazard * risk * hazard_ratio ** ((horizon.operation == "AR") - 0.5))

    return Dataset(
        NAMES, values, values, follow_up, np.where(anatomical, "AR", "NAR"), np.full(count, "")
    ), truth


def trial(patients, hazard_ratio, seed):
    """Trains on one cohort, and gives shares of 300 new patients' pairs of estimates, or their mean."""
    random = np.random.default_rng([seed, patients])
    (data, _), (new, truth) = (simulated_cohort(count, hazard_ratio, random) for count in (patients, 300))
    arms = horizons_of("AR"), horizons_of("NAR")
    fitter, risks = Fitter(data, [each.head for arm in arms for each in arm]), {}
    for endpoint in data.follow_up:
        risks |= fitter.fit(endpoint, RADIOMICS_CLINICAL, architecture_of(endpoint)).predict(new)
    value, upper, lower = np.moveaxis([[1 - risks[each.head] for each in arm] for arm in arms], -1, 0)
    true = np.array([[truth(each) for each in arm] for arm in arms])
    apart = (lower[0] > upper[1]) | (lower[1] > upper[0])
    return {
        "covered": ((lower <= true) & (true <= upper)).mean(),
        "apart": apart.any(axis=0).mean(),
        "equal": (value[0] == value[1]).mean(),
        "AR better": (value[0] > value[1]).mean(),
        "gap": (value[0] - value[1]).mean(),
        "true gap": (true[0] - true[1]).mean(),
        "width": (upper - lower).mean(),
    }
