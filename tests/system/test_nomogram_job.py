"""From a folder of past studies to a nomogram's figure in a job's reports."""

import datetime as dt
import shutil

import pydicom
import pypdfium2
import pytest
from sqlalchemy import select

from hepacs.clinical.identity import PatientIdentity
from hepacs.models.registry import Registry
from hepacs.store import jobs
from hepacs.store.clinical import record_typed
from hepacs.store.tables import Instance
from hepacs_export.cohorts.table import read_cohort
from hepacs_service.housekeeping.retention import clear_expired
from hepacs_workers.phantom import write_study
from tests.support.families import nomogram_columns, train, write_table
from tests.support.shell import hepacs_here
from tests.support.site import SMALL, running_site

FEATURE = "portal-original_glcm_Contrast"


def test_another_sequence_reaches_the_model_and_outlives_its_images(tmp_path):
    day = dt.date.today() - dt.timedelta(500)
    study = {"modality": "MR", "phases": ("arterial", "portal"), "date": day, "tumour_mm": 30}
    files = write_study(tmp_path / "past", **study, **SMALL)
    clinical = tmp_path / "past.csv"
    clinical.write_text(
        "patient_id,macrovascular_invasion,operation_date,recurrence,rfs_time [mo]\n"
        f"PHANTOM-1,yes,{day + dt.timedelta(7)},yes,8\n"
    )
    built = tmp_path / "built.csv"
    hepacs_here("cohort", "build", tmp_path / "past", "--clinical", clinical, "--sequences", "--out", built)
    cohort = read_cohort(built)
    features = cohort.patients[0].features
    assert (
        features[FEATURE] != features[f"repeat.{FEATURE}"]
        and features[FEATURE] != features[FEATURE.replace("portal", "arterial")]
    )
    columns = nomogram_columns(200, features={FEATURE: features[FEATURE]})
    train(
        "nomogram",
        write_table(tmp_path / "cohort.csv", columns, **cohort.info.model_dump()),
        "--out",
        tmp_path / "out",
    )

    pacs = {"arterial_only": False}
    with running_site(tmp_path / "site", peer=pacs, retention={"other_series_days": 0}) as site:
        registry = Registry(site.settings.models_dir)
        registry.activate(registry.resolve(str(tmp_path / "out")))
        site.send(files)
        site.work()
        assert site.result().radiomics.values[FEATURE] == pytest.approx(features[FEATURE])
        site.delivered()
        with site.database.write() as session:
            # As release 0.2.0 stored it, which cleared the other phases early.
            job = jobs.get(session, 1)
            verdicts = [each | {"phase": None} for each in job.chosen["verdicts"]]
            job.chosen = job.chosen | {"verdicts": verdicts, "other_phases": []}
        shutil.rmtree(site.settings.job_dir(1) / "stages")
        clear_expired(site.settings, site.database)
        with site.database.read() as session:
            assert len(session.scalars(select(Instance).filter_by(path=None)).all()) == SMALL["slices"]
        with site.database.write() as session:
            values = {"afp": "900", "macrovascular_invasion": "no", "non_smooth_margin": "yes"}
            record_typed(session, PatientIdentity("PHANTOM-1"), values, "A reader", date=day, scan_date=day)
        site.work()
        result = site.result()
        assert result.version == 2 and "nomogram-radiomics" in [each.name for each in result.models]
        newest = max(site.settings.data_dir.rglob("decision.dcm"), key=lambda path: path.stat().st_mtime_ns)
        assert "nomogram.early_recurrence" in str(pydicom.dcmread(newest))
        page, _anatomy = pypdfium2.PdfDocument(newest.with_name("report.pdf"))
        assert "Points on its nomogram" in page.get_textpage().get_text_range()
