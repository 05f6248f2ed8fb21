"""Generated tables with planted effects for the other model families, and training on them."""

import json

import numpy as np
from scipy.special import expit

from hepacs.models.registry import Registry
from hepacs.tables import write_csv
from tests.support.shell import hepacs_here

PAPERS_TREATMENTS = (
    "ablation",
    "resection",
    "TACE",
    "TACE with radiotherapy",
    "systemic",
    "supportive",
    "other",
    "transplant",
)


def train(family, *arguments, status=0):
    return hepacs_here("train", family, *arguments, "--folds", 2, status=status)


def activated(folder):
    registry = Registry(folder.with_name(f"{folder.name}-models"))
    registry.activate(registry.resolve(str(folder)))
    return registry


def write_table(path, columns, **info):
    """The table claims to be real, or its bundles would be refused for the tests' patients."""
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, list(columns), zip(*columns.values(), strict=True))
    path.with_suffix(".json").write_text(json.dumps({"generated": False} | info))
    return path


def _followed(random, months, event, time):
    lost = random.uniform(30, 130, len(months))
    return {event: np.where(months <= lost, "yes", "no"), time: np.minimum(months, lost).round(2)}


def _lognormal(random, median, spread, count):
    return (median * np.exp(random.normal(0, spread, count))).round(2)


def treatment_columns(count, seed=0, treatments=("resection", "TACE", "supportive")):
    """The larger the tumour, the later in `treatments`. AFP shortens life. Age and albumin are noise."""
    random = np.random.default_rng(seed)
    size, afp = random.uniform(1, 13, count).round(1), _lognormal(random, 50, 1.8, count)
    step = (
        ((size - 1 + random.normal(0, 1.5, count)) / 12 * len(treatments))
        .astype(int)
        .clip(0, len(treatments) - 1)
    )
    return {
        "treatment": np.array(treatments)[step],
        "tumour_size [cm]": size,
        "tumour_count": random.choice([1, 1, 2], count),
        "afp [ng/mL]": afp,
        "age": random.integers(40, 80, count),
        "albumin [g/L]": random.integers(36, 48, count),
    } | _followed(random, random.exponential(60 / (1 + step) * (afp / 50) ** -0.5), "death", "os_time [mo]")


def early_columns(count, seed=0):
    """Few lymphocytes against monocytes, and a high AFP, shorten life."""
    random = np.random.default_rng(seed)
    monocytes, afp = _lognormal(random, 0.4, 0.5, count), _lognormal(random, 30, 1.5, count)
    return {
        "tumour_size [cm]": random.uniform(1, 7, count).round(1),
        "tumour_count": [1] * count,
        "afp [ng/mL]": afp,
        "albumin [g/L]": random.integers(36, 48, count),
        "bilirubin [umol/L]": random.integers(6, 25, count),
        "inr": _lognormal(random, 1.05, 0.06, count),
        "platelets [10*9/L]": random.integers(100, 300, count),
        "lymphocytes [10*9/L]": _lognormal(random, 1.5, 0.1, count),
        "monocytes [10*9/L]": monocytes,
    } | _followed(
        random,
        random.exponential(55 * (monocytes / 0.4) ** -2.2 * (afp / 30) ** -0.3),
        "death",
        "os_time [mo]",
    )


def nomogram_columns(count, seed=0, features=None):
    """Each finding, and the first two features, raise the risk. The second is not repeatable.

    `features` gives each one's typical value, about which it varies by a fifth.
    """
    random = np.random.default_rng(seed)
    afp, (invasion, margin) = _lognormal(random, 250, 2, count), random.random((2, count)) < 0.4
    columns = {
        "afp [ng/mL]": afp,
        "macrovascular_invasion": np.where(invasion, "yes", "no"),
        "non_smooth_margin": np.where(margin, "yes", "no"),
        "tumour_size [cm]": random.uniform(2, 9, count).round(1),
    }
    logit = -2 + 1.6 * (afp > 400) + 1.2 * invasion + margin
    for position, (name, typical) in enumerate((features or {}).items()):
        values, error = random.normal(size=(2, count))
        logit = logit + values * (1.3, 0.7, 0)[min(position, 2)]
        repeated = values + error * (2 if position == 1 else 0.2)
        columns |= {name: typical * (1 + values / 5), f"repeat.{name}": typical * (1 + repeated / 5)}
    months = np.where(random.random(count) < expit(logit), random.uniform(2, 11, count), 200)
    return columns | _followed(random, months, "recurrence", "rfs_time [mo]")


def marker_columns(count, seed=0):
    """AFP and sex tell the classes apart. Each person has two rows."""
    random = np.random.default_rng(seed)
    afp, male = _lognormal(random, 20, 1.5, count // 2).repeat(2), (random.random(count // 2) < 0.5).repeat(2)
    ill = (random.random(count // 2).repeat(2) < expit(1.2 * np.log(afp / 20) + 2 * male - 1)).astype(int)
    return {
        "patient_id": [f"P{row // 2}" for row in range(count)],
        "AFP [ng/mL]": afp,
        "Albumin [g/dL]": np.where(random.random(count) < 0.15, np.nan, random.uniform(3, 5, count).round(1)),
        "Sex": np.where(male, "M", "F"),
        "diagnosis": np.array(["cirrhosis", "HCC"])[ill],
    }
