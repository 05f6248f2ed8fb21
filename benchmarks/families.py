"""Each family but resection: training on 1,500 generated rows, predicting 10,000, and one through the API."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from hepacs.clinical.variable import Timing
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.models.registry import Registry
from hepacs_export.cohorts.table import read_cohort
from hepacs_export.tabular.recipes.early_survival import EarlySurvivalRecipe
from hepacs_export.tabular.recipes.nomogram import NomogramRecipe
from hepacs_export.tabular.recipes.treatment import TreatmentRecipe
from hepacs_workers.stages.predict.any_table import AnyTableModel, read_any_table
from hepacs_workers.stages.predict.table_model import TableModel
from tests.support import families
from tests.support.console import add_user, client, console_site
from tests.support.shell import hepacs_here

TRAINING_ROWS, TRAINING_LIMIT_S = 1500, 180
PREDICTED_ROWS, PREDICTION_LIMIT_S = 10_000, 2
# As many as five sequences give.
FEATURES = {f"t2-original_glcm_Feature{number}": 10.0 for number in range(300)}
SCANS = {"modality": "MR", "contrast": "hepatobiliary", "radiomics_settings": {}}
LABORATORY = {
    "haemoglobin [g/L]": 130,
    "platelets [10*9/L]": 160,
    "pt [s]": 12,
    "alt [U/L]": 35,
    "bilirubin [umol/L]": 14,
    "creatinine [umol/L]": 75,
    "bmi": 24,
}
FLAGS = ("varices", "bilobar", "portal_vein_invasion", "metastasis", "ablation_feasible", "cirrhosis")


def bystanders(count):
    """Columns with no effect, which bring a table to the width of the studies' own."""
    random = np.random.default_rng(1)
    columns = {
        name: (typical * random.lognormal(0, 0.1, count)).round(1) for name, typical in LABORATORY.items()
    }
    return columns | {name: random.choice(["yes", "no"], count, p=[0.2, 0.8]) for name in FLAGS}


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def predict_cohort(recipe, bundle, data):
    """From the patients' values to their figures, with the models' loading."""
    model = TableModel(bundle)
    recipe.run(model, data.scaled_by(model.scaling))


def predict_table(bundle, table):
    """From the file."""
    AnyTableModel(bundle).answer(read_any_table(table))


def ask_console(folder, family, bundle, columns):
    """The first question is not counted: it loads the model."""
    typed = {}
    for heading, cells in columns.items():
        name, _, unit = heading.removesuffix("]").partition(" [")
        if name in VARIABLES and VARIABLES[name].timing is not Timing.FOLLOW_UP:
            typed[name] = f"{cells[0]} {unit}".strip()
    with console_site(folder) as site:
        Registry(site.settings.models_dir).activate([bundle])
        http = client(site, add_user(site, "clinician"))
        answers = [http.post(f"/api/v1/families/{family}", json={"values": typed}) for _ in range(10)]
    prediction = answers[0].raise_for_status().json()["prediction"]
    assert any(each["name"] == bundle.manifest.name for each in prediction["models"]), prediction
    median = statistics.median(answer.elapsed.total_seconds() for answer in answers[1:])
    print(f"{'':20} one patient through the API {median * 1000:.0f} ms")


def main(folder):
    count = TRAINING_ROWS
    work = {
        "treatment": (
            TreatmentRecipe,
            families.treatment_columns(count, 0, families.PAPERS_TREATMENTS) | bystanders(count),
        ),
        "early-survival": (EarlySurvivalRecipe, families.early_columns(count)),
        "nomogram": (NomogramRecipe, families.nomogram_columns(count, 0, FEATURES)),
        "automl": (None, families.marker_columns(count) | bystanders(count)),
    }
    for family, (recipe, columns) in work.items():
        table, out = families.write_table(folder / f"{family}.csv", columns, **SCANS), folder / family
        options = [] if recipe else ["--label", "diagnosis"]
        training = seconds(hepacs_here, "train", family, table, "--out", out, *options)
        bundle = Registry().resolve(str(out))[-1]
        if recipe:
            data = recipe.dataset(read_cohort(table).patients, TableModel(bundle).inputs)
            predicting = seconds(predict_cohort, recipe, bundle, data[np.arange(PREDICTED_ROWS) % len(data)])
        else:
            families.write_table(table, families.marker_columns(PREDICTED_ROWS) | bystanders(PREDICTED_ROWS))
            predicting = seconds(predict_table, bundle, table)
        print(
            f"{bundle.manifest.name:20} "
            f"training {training:5.1f} s ({training / TRAINING_LIMIT_S:.2f} of the limit), "
            f"predicting {predicting:.2f} s ({predicting / PREDICTION_LIMIT_S:.2f} of the limit)",
            flush=True,
        )
        if recipe:  # A nomogram's first bundle is the clinical one, which needs no scan.
            ask_console(folder / f"site-{family}", family, Registry().resolve(str(out))[0], columns)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
