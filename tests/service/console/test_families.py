import csv
import datetime as dt

import pytest
from playwright.sync_api import expect, sync_playwright

from hepacs.domain.result import Result, Status
from hepacs.models.registry import Registry
from hepacs_service.console.searches import ModelSearch, Searches
from tests.support.cases import record, scan
from tests.support.console import add_job, add_user, client, console_site
from tests.support.families import marker_columns, nomogram_columns, train, write_table
from tests.support.servers import program

PATIENCE_MS = 300_000
VALUES = {"afp": "900 ng/mL", "macrovascular_invasion": False, "non_smooth_margin": True}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    train("nomogram", write_table(folder / "cohort.csv", nomogram_columns(200)), "--out", folder / "out")
    with console_site(folder / "site") as site:
        registry = Registry(site.settings.models_dir)
        registry.activate(registry.resolve(str(folder / "out")))
        site.http = client(site, add_user(site, "clinician"))
        yield site


def test_a_family_answers_for_typed_values_or_for_a_job(site):
    typed = site.http.post("/api/v1/families/nomogram", json={"values": VALUES}).json()
    assert "<svg" in typed["html"] and typed["charts"][0]["lines"][1] == "Gross vascular invasion 0"
    evidence, inputs = (
        scan(),
        record(afp=900, macrovascular_invasion="no", non_smooth_margin="no").values.values(),
    )
    result = Result(
        status=Status.DONE,
        source=evidence.source,
        mask_evidence=evidence.mask_evidence,
        liver_volume_ml=1500,
        lesions=evidence.lesions,
        inputs=list(inputs),
    )
    question = {"job_id": add_job(site, result=result), "values": {"non_smooth_margin": "yes"}}
    assert site.http.post("/api/v1/families/nomogram", json=question).json()["charts"] == typed["charts"]
    refused = site.http.post("/api/v1/families/nomogram", json={"values": {"afp": "much", "death": "yes"}})
    assert set(refused.json()["fields"]) == {"values.afp", "values.death"}
    assert "hepacs train treatment" in site.http.get("/families").text


def test_a_dropped_table_gives_a_model_and_a_second_one_its_probabilities(site, tmp_path):
    table, trouble = write_table(tmp_path / "table.csv", marker_columns(160)), []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium")) as browser,
    ):
        page = browser.new_page(base_url=site.settings.console.url)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", trouble.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
        page.context.add_cookies(
            [{"name": n, "value": v, "url": site.settings.console.url} for n, v in site.http.cookies.items()]
        )
        page.goto("/automl")
        page.set_input_files("input[type=file]", table)
        page.select_option("select[name=label]", "diagnosis")
        page.fill("input[name=folds]", "2")
        page.click("text=Start the search")
        expect(page.locator("#progress")).to_be_visible(timeout=PATIENCE_MS)
        expect(page.locator("main pre")).to_contain_text("AFP [ng/mL] alone", timeout=PATIENCE_MS)
        page.set_input_files("input[type=file]", table)
        with page.expect_download() as download:
            page.click("text=Download all as CSV")
        rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
        address = page.url
    assert len(rows) == 160 and 0 < float(rows[0]["probability that diagnosis is HCC"]) < 1 and not trouble
    report = site.http.get(f"{address}/report")
    assert "confusion matrix" in report.text and report.headers["Content-Security-Policy"].startswith(
        "sandbox;"
    )
    kept = [path for folder in ("automl", "uploads") for path in (site.settings.data_dir / folder).rglob("*")]
    assert not any(b"P10," in path.read_bytes() for path in kept if path.is_file())
    assert client(site, add_user(site, "clinician", "another")).get(address).status_code == 404
    site.http.delete(address.replace("/automl", "/api/v1/automl")).raise_for_status()
    assert site.http.get("/api/v1/automl").json() == []


@pytest.mark.parametrize(
    ("call", "body"), [("families/nomogram", {}), ("automl", {"upload": "", "label": "a"})]
)
def test_a_misspelt_field_is_refused(site, call, body):
    answer = site.http.post(f"/api/v1/{call}", json=body | {"ignor": ["death"]})
    assert (answer.status_code, list(answer.json()["fields"])) == (422, ["ignor"])


def test_a_search_that_a_crash_cut_short_leaves_no_table(site, tmp_path):
    (folder := tmp_path / "automl" / "k1").mkdir(parents=True)
    search = ModelSearch(key="k1", owner="clinician", label="diagnosis", started_at=dt.datetime.now(dt.UTC))
    (folder / "search.json").write_text(search.model_dump_json())
    (folder / "table").write_text("patient_id\nP1\n")
    (found,) = Searches(site.settings.model_copy(update={"data_dir": tmp_path})).all()
    assert found.status == "failed" and not (folder / "table").exists()
