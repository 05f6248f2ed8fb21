import datetime as dt
import json

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from hepacs.domain.evidence import Evidence
from hepacs.domain.result import ModelUse, Recommendation, SurvivalEstimate
from hepacs.store.base import now
from hepacs.store.tables import Delivery, DeliveryStatus, StoredResult
from tests.support.history import add_clinical, add_scans, reported
from tests.support.shell import hepacs_here
from tests.support.site import Site

OPERATED = dt.date(2021, 3, 17)
HEADINGS = "patient_id,operation,operation_date,death,os_time [mo]"


def said(patient_id, survival, choice="AR", days_before=7, issued_before=None, version="1", ar=None, **about):
    """`survival` is 3-year OS, by the operation."""
    site = Evidence.SITE
    estimates = [
        SurvivalEstimate(
            endpoint="OS", months=36, operation=name, probability=p, lower=0, upper=1, evidence=site
        )
        for name, p in survival.items()
    ]
    says = {
        "survival": estimates,
        "recommendation": Recommendation(
            choice=choice, evidence=site, grounds="", criteria=[], probability_ar=ar
        ),
        "models": [
            ModelUse(family="resection", name=name, version=version, evidence=site)
            for name in ("deepdmlr-x", "deepsplr-x")
        ],
    }
    if issued_before is not None:
        says["created_at"] = dt.datetime.combine(
            OPERATED - dt.timedelta(issued_before), dt.time(6)
        ).astimezone()
    return reported(patient_id, OPERATED - dt.timedelta(days_before), says=says, **about)


def evaluate(site):
    return json.loads(hepacs_here("evaluate", "live", "--config", site.config, "--json"))


def holds(interval, value):
    return interval["lower"] < value < interval["upper"]


def test_true_probabilities_come_out_calibrated_under_heavy_censoring_and_hopeful_ones_do_not(tmp_path):
    site, random, count = Site(tmp_path), np.random.default_rng(0), 500
    hazard = np.exp(random.normal(size=count)) / 70
    truth, death, lost = np.exp(-36 * hazard), random.exponential(1 / hazard), random.uniform(1, 60, count)
    chance_of_ar = random.uniform(0.05, 0.95, count)
    had_ar, advised_ar = random.random(count) < chance_of_ar, chance_of_ar > 0.5
    done, other = np.where(had_ar, "AR", "NAR"), np.where(had_ar, "NAR", "AR")
    scans = []
    for row in range(count):
        hopeful = row >= 350
        survival = {done[row]: truth[row] ** (0.1 if hopeful else 1), other[row]: 0.01}
        choice = "AR" if advised_ar[row] else "provisional_NAR"
        scans.append(
            said(f"MRN-{row}", survival, choice, version="12"[hopeful], ar=chance_of_ar[row], scanner="<b>")
        )
    add_scans(site, scans)
    died, months = np.where(death <= lost, "yes", "no"), np.minimum(death, lost)
    add_clinical(
        site, HEADINGS, *(f"MRN-{r},{done[r]},{OPERATED},{died[r]},{months[r]:.2f}" for r in range(count))
    )

    text = hepacs_here("evaluate", "live", "--config", site.config, "--out", tmp_path / "live.html")
    found = evaluate(site)
    together, true, hopeful = found["survival"]
    assert [each["model"] for each in found["survival"]] == ["all", "deepsplr-x@1", "deepsplr-x@2"]
    assert (together["patients"], true["patients"]) == (count, 350)
    measures = true["measures"]
    assert measures["predicted"] == pytest.approx(truth[:350].mean())
    assert holds(measures["observed"], measures["predicted"])
    # Leaving the censored out, as a plain count would, is far off.
    assert true["event_free"] / (true["events"] + true["event_free"]) < measures["observed"]["lower"]
    alive = death[:350] > 36
    assert holds(measures["auc"], (truth[:350][alive, None] > truth[:350][~alive]).mean())
    assert measures["concordance"]["lower"] > 0.65
    assert measures["brier_score"] < measures["brier_score_of_a_constant"]
    assert hopeful["measures"]["predicted"] > hopeful["measures"]["observed"]["upper"]

    everyone, final, _ = found["agreement"]["groups"]
    assert everyone["agreed"] == (had_ar == advised_ar).sum()
    assert everyone["kappa"]["value"] == pytest.approx(cohen_kappa_score(had_ar, advised_ar))
    assert (final["patients"], final["kappa"]) == (advised_ar.sum(), None)
    assert holds(found["decision"][0]["measures"]["observed"], chance_of_ar.mean())
    assert found["drift"][0]["state"] == "steady"

    page = (tmp_path / "live.html").read_text()
    assert "too high" in text and "too high" in page and page.count("<img") == 2
    assert "<b>" not in page and "MRN-" not in text + page + json.dumps(found)


def test_only_what_stood_before_the_operation_counts_and_too_few_outcomes_give_no_figure(tmp_path):
    site, fair = Site(tmp_path), {"any": 0.7}
    scans = [
        said("retracted", fair),
        said("twice", fair, "NAR", days_before=5),
        said("twice", fair, "indeterminate", days_before=30),
        said("twice", fair, "indeterminate", days_before=3, issued_before=-9),
        [
            said("reissued", fair, choice, issued_before=days)
            for choice, days in (("NAR", 6), ("provisional_NAR", 2), ("AR", 0))
        ],
        said("fetched later", fair, issued_before=-400),
        said("demo", fair, generated=True),
    ]
    add_scans(site, scans)
    with site.database.write() as session:
        session.get(StoredResult, 1).retracted_at = now()
        seen = session.get(StoredResult, 2)
        seen.deliveries.append(
            Delivery(destination="PACS", file="", status=DeliveryStatus.SENT, sent_at=seen.created_at)
        )
    rows = [f"{name},AR,{OPERATED},yes,10" for name in ("retracted", "twice", "fetched later", "demo")]
    add_clinical(site, HEADINGS, *rows, f"reissued,AR,{OPERATED},,")
    found = evaluate(site)
    assert found["left_out"] == {
        "the result was retracted": 1,
        "no result was issued before the day of the operation": 1,
        "the scan is generated": 1,
    }
    had_ar = {choice: done["AR"] for choice, done in found["agreement"]["done"].items() if done["AR"]}
    assert had_ar == {"NAR": 1, "provisional_NAR": 1}
    assert found["agreement"]["sent_before_the_operation"] == 1
    assert found["agreement"]["groups"][0]["share"] is None
    (survival,) = found["survival"]
    counts = [survival[name] for name in ("patients", "without_follow_up", "events")]
    assert (counts, survival["measures"]) == ([2, 1, 1], None)
    assert hepacs_here("evaluate", "live", "--config", site.config).count("too few outcomes") == 2


def test_a_site_with_no_follow_up_at_all_is_told_so(tmp_path):
    site = Site(tmp_path)
    assert evaluate(site)["patients"] == 0
    add_scans(site, [said("a", {"any": 0.7}, generated=True)])
    add_clinical(site, HEADINGS, f"a,AR,{OPERATED},,")
    text = hepacs_here("evaluate", "live", "--config", site.config, "--out", tmp_path / "live.html")
    assert "say nothing of patients" in text and "too few outcomes" in text
