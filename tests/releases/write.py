"""Writes this release's set, from generated data alone: python -m tests.releases.write

A set is a backup of a small site on SQLite, each file compressed with xz, and the same site's dump from
PostgreSQL. Once its release is out, a set is never changed.
"""

import datetime as dt
import importlib
import lzma
import pkgutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from sqlalchemy import select, text

import hepacs.store
from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.evidence import Evidence
from hepacs.imaging.files import write_mask
from hepacs.models.bundle import Bundle, Manifest
from hepacs.models.registry import Registry
from hepacs.settings import Settings
from hepacs.store import accounts, audit, jobs
from hepacs.store.backup.making import back_up
from hepacs.store.backup.manifest import DUMP, MANIFEST
from hepacs.store.base import Base
from hepacs.store.clinical import record_typed
from hepacs.store.database import Database
from hepacs_export.cohorts.table import Cohort, CohortInfo
from hepacs_export.tabular.recipes.resection.site import SiteRecipe
from hepacs_export.tabular.training import train
from hepacs_service.delivery.actions import sign_off
from hepacs_service.dicom.listener.server import listening
from hepacs_service.intake.inbox import Inbox
from hepacs_workers.phantom import liver_phantom, write_study
from hepacs_workers.radiomics import default_settings
from hepacs_workers.stages.segment.settings import FAMILY, MODEL_FILE, SegmenterSettings
from tests.support.cohorts import generated_patients
from tests.support.servers import postgres
from tests.support.site import Site

GRID = {"matrix": 64, "slices": 20}
SCAN_DATE = dt.date(2026, 3, 14)


def outcome_bundles(folder):
    features = [f"original_shape_{name}" for name in ("Sphericity", "Elongation", "Flatness")]
    settings = default_settings("CT").model_dump()
    info = CohortInfo(generated=True, modality="CT", contrast="iodinated", radiomics_settings=settings)
    trained = train([SiteRecipe(Cohort(generated_patients(200, features), info), folds=2)], folder)
    return [each for each in trained if each.manifest.name in ("deepdmlr-radiomics", "deepsplr-clinical")]


def segmenter_bundle(folder):
    """Two thresholds, in a segmenter's form."""
    weights = numpy_helper.from_array(np.array([[0, 20, 0]] * 2, np.float32).reshape(2, 3, 1, 1), "weights")
    bias = numpy_helper.from_array(np.array([-8, -18], np.float32), "bias")
    nodes = [
        helper.make_node("Conv", ["slices", "weights", "bias"], ["logits"]),
        helper.make_node("Sigmoid", ["logits"], ["probabilities"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", channels, "rows", "columns"])]
        for name, channels in (("slices", 3), ("probabilities", 2))
    ]
    graph = helper.make_graph(nodes, "thresholds", *ends, [weights, bias])
    folder.mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / MODEL_FILE).write_bytes(model.SerializeToString())
    shipped = SegmenterSettings.of(Registry().find("segmenter"))
    manifest = Manifest(
        family=FAMILY,
        name="thresholds",
        version="1",
        description="Two thresholds, for tests.",
        evidence=Evidence.SIMULATED,
        licence="Apache-2.0",
        training_data=[],
        settings=shipped.model_dump(mode="json", exclude={"trained_on", "notes", "evidence"}),
    )
    return Bundle.seal(folder, manifest)


def fill(site, work):
    """One signed report on a person's mask, whose files have not gone out yet."""
    registry = Registry(site.settings.models_dir)
    registry.activate(outcome_bundles(work / "trained"))
    registry.activate([segmenter_bundle(work / "segmenter")])
    registry.roll_back([])
    with listening(site.settings, Inbox(site.settings, site.database)):
        site.send(write_study(work / "study", date=SCAN_DATE, **GRID))
    write_mask(liver_phantom(**GRID)[1], work / "mask.nii.gz")
    with site.database.write() as session:
        user = accounts.add(session, "reader", accounts.UserRole.CLINICIAN, "Generated Reader")
        accounts.set_password(session, user, "a generated password")
        values = {"afp": "120", "albumin": "40", "platelets": "180", "hcc": "yes"}
        record_typed(session, PatientIdentity("PHANTOM-1", ""), values, user.name, date=SCAN_DATE)
        job = jobs.retry(session, 1, series=jobs.get(session, 1).study.series[0].series_instance_uid)
        jobs.add_mask(session, job, work / "mask.nii.gz", site.settings)
    assert site.work()["status"] == "done", site.job()["reason"]
    with site.database.write() as session:
        sign_off(session, 1, jobs.get(session, 1).current.id, user.full_name, site.settings)
        audit.record(session, user.name, "sign off", [1])


def copy_rows(source, target):
    for module in pkgutil.iter_modules(hepacs.store.__path__):
        importlib.import_module(f"hepacs.store.{module.name}")
    with source.read() as reading, target.write() as writing:
        for table in Base.metadata.sorted_tables:
            rows = [dict(row) for row in reading.execute(select(table)).mappings()]
            if rows:
                writing.execute(table.insert(), rows)
            if rows and "id" in table.c:
                counter = f"pg_get_serial_sequence('{table.name}', 'id')"
                writing.execute(text(f"SELECT setval({counter}, max(id)) FROM {table.name}"))


def pack(files, root, folder):
    for file in files:
        packed = folder / f"{file.relative_to(root)}.xz"
        packed.parent.mkdir(parents=True, exist_ok=True)
        packed.write_bytes(lzma.compress(file.read_bytes()))


def main():
    folder = Path(__file__).parent / version("hepacs")
    if folder.exists():
        sys.exit(f"{folder} exists. Remove it only if that release is not out yet.")
    # At its usual resolution, the page's picture alone would be a third of the set.
    coarse = patch("hepacs_workers.writers.typesetting.PIXELS_PER_INCH", 60)
    with tempfile.TemporaryDirectory() as name, postgres() as server, coarse:
        work = Path(name)
        site = Site(work / "site")
        fill(site, work)
        on_postgres = Settings(data_dir=site.settings.data_dir, database_url=server.new_database())
        copy_rows(site.database, Database(on_postgres))
        back_up(site.settings, work / "sqlite")
        back_up(on_postgres, work / "postgresql")
        files = [path for path in (work / "sqlite").rglob("*") if path.is_file()]
        pack(files, work / "sqlite", folder / "sqlite")
        pack([work / "postgresql" / each for each in (DUMP, MANIFEST)], work, folder)
    print(f"Wrote {folder}.")


if __name__ == "__main__":
    main()
