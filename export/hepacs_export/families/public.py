"""The public cohorts on which the families are measured, each read from its authors' own columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hepacs.bundle import TrainingData
from hepacs.evidence import Evidence
from hepacs.registry import Registry
from hepacs_export.families.training import Study
from hepacs_export.outcomes.bundling import Provenance
from hepacs_export.outcomes.cohort import DAYS_A_MONTH, Cohort, CohortInfo, Patient
from hepacs_export.outcomes.public_cohorts import (
    PUBLIC_COHORTS,
    PublicCohort,
    Rows,
    public_outcome,
    public_patient,
    read_public_cohorts,
)
from hepacs_workers.prediction.table_model import TableModel

_VERSION = "1"
RESECTED = {cohort.source.name: cohort for cohort in PUBLIC_COHORTS}


def _newcastle(rows: Rows) -> Iterator[Patient]:
    treatments = {
        "Supportive care": "supportive",
        "TACE": "TACE",
        "Ablation": "ablation",
        "Medical": "systemic",
    }
    treatments |= {"SIRT": "radioembolisation", "OLTx": "transplant", "Resection": "resection"}
    for row in rows:
        # A few died before the meeting from which time is counted.
        months = max(float(row["Survival_fromMDM"]), 0)
        patient = public_patient(
            public_outcome(str(months), str(int(row["Alive_Dead"] == "Dead"))),
            age=row["Age"],
            sex=row["Gender"],
            cirrhosis=row["Cirrhosis"],
            symptoms=row["Mode_Presentation"] == "Symptomatic",
            hepatitis_c=row["Etiology"] == "HCV",
            tumour_size=None if row["Size"] == "NA" else float(row["Size"]) / 10,
            metastasis=row["HCC_TNM_Stage"] == "IV",
            ecog=row["PS"],
            bclc=row["HCC_BCLC_Stage"],
        )
        yield replace(patient, treatment=treatments[row["Treatment_grps"]])


def _sysucc(rows: Rows) -> Iterator[Patient]:
    """Those who had just one of the two treatments at their first visit. Other kinds are not recorded."""
    treatments = {("1", "0"): "resection", ("0", "1"): "TACE"}
    for row in reversed({row["ID"]: row for row in reversed(rows)}.values()):
        count, size = row["Amount.of.Hepatic.Lesions"], float(row["Largest.Diameter.of.Hepatic.Lesions"]) / 10
        # In this table a zero stands for a missing value.
        if float(row["OStime_day"]) > 0:
            patient = public_patient(
                public_outcome(row["OStime_day"], row["Status_of_death"], months=1 / DAYS_A_MONTH),
                age=float(row["Age"]) or None,
                tumour_size=size or None,
                tumour_count={"0": None, "4": ">=4"}.get(count, count),
                afp=float(row["AFP"]) or None,
                child_pugh=row["Child_pugh_score"],
                macrovascular_invasion=row["Vascular.Invasion"],
                nodal_metastasis=row["Local.Lymph.Node.Metastasis"],
                distant_metastasis=row["Distant.Metastasis"],
            )
            yield replace(patient, treatment=treatments.get((row["Resection"], row["Embolization"])))


NEWCASTLE = PublicCohort(
    "treatment_newcastle.csv",
    _newcastle,
    TrainingData(
        name="Newcastle",
        citation="Geh D et al., BMJ Open Gastroenterol 2022;9:e000794",
        licence="not verified",
    ),
)
SYSUCC = replace(RESECTED["SYSUCC"], read=_sysucc)
WITH_SIZE_AND_AFP = [RESECTED[name] for name in ("Gao", "GSE14520", "asaur", "Mengchao", "SYSUCC")]
WITH_EXACT_AFP_AND_RECURRENCE = [RESECTED["Gao"]]


def public_cohort(folder: Path, sources: Sequence[PublicCohort]) -> Cohort:
    return Cohort(read_public_cohorts(folder, sources), CohortInfo(generated=False))


def public_provenance(study: Study, sources: Sequence[PublicCohort]) -> Provenance:
    used = [
        each.source.model_copy(update={"patients": int((study.data.centre == each.source.name).sum())})
        for each in sources
    ]
    info = CohortInfo(generated=False)
    return Provenance(_VERSION, Evidence.PUBLIC_DATA, "Apache-2.0", used, info, study.recipe.limits)


def spread_between_hospitals() -> float:
    """One cohort cannot show it, so it is that of the seven behind the shipped survival model."""
    model = TableModel.of(Registry().find("deepsplr-afp"))
    return model.settings.heads["OS-36-any"].calibration.cohort_spread
