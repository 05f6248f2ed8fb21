import csv
import datetime as dt
import re
import sqlite3

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select, update

from hepacs.domain.result import Result, Source, Status
from hepacs.store.accounts import Credential, CredentialKind
from hepacs.store.audit import AuditEvent
from hepacs.store.base import after
from hepacs.store.tables import Job, JobStatus
from hepacs_service.console.app import create_app
from hepacs_service.console.sections import audit as audit_section
from hepacs_service.console.throttle import Throttle
from tests.support.console import PASSWORD, add_job, add_user, client, console_site

ROLES = ("viewer", "clinician", "admin")
SECRET_PATIENT = {
    "patient_id": "SECRET-ID",
    "patient_name": "Secretname^Jo",
    "accession_number": "SECRET-ACC",
}

# The least role for every route. A new route fails the walk until it is listed here.
LEAST_ROLE = {
    None: """
        GET /login, GET /login/link, POST /api/v1/session, GET /healthz, GET /readyz, GET /metrics,
        GET /openapi.json""",
    "viewer": """
        GET /, GET /jobs, GET /jobs/{job_id}, GET /cases/{job_id}, GET /models, GET /models/{label},
        GET /account, GET /api, GET /api/v1/worklist, GET /api/v1/jobs, GET /api/v1/jobs/{job_id},
        GET /api/v1/jobs/{job_id}/series-picture,
        GET /api/v1/cases/{job_id}, GET /api/v1/cases/{job_id}/results/{result_id}/files/{name},
        GET /api/v1/cases/{job_id}/results/{result_id}/volume,
        GET /api/v1/cases/{job_id}/results/{result_id}/voxels,
        GET /api/v1/cases/{job_id}/results/{result_id}/outlines,
        GET /api/v1/cases/{job_id}/results/{result_id}/surfaces,
        GET /api/v1/cases/{job_id}/results/{result_id}/resection,
        GET /api/v1/cases/{job_id}/results/{result_id}/slices,
        GET /api/v1/cases/{job_id}/results/{result_id}/slices/{number},
        GET /api/v1/cases/{job_id}/results/{result_id}/key-slices, GET /api/v1/variables, GET /api/v1/models,
        GET /api/v1/session, PUT /api/v1/password, POST /api/v1/tokens, DELETE /api/v1/tokens/{token_id},
        DELETE /api/v1/session""",
    "clinician": """
        GET /upload, POST /api/v1/uploads, POST /api/v1/uploads/{upload}/files,
        DELETE /api/v1/uploads/{upload},
        POST /api/v1/uploads/{upload}/analysis, POST /api/v1/cases/{job_id}/preview,
        POST /api/v1/cases/{job_id}/changes, POST /api/v1/cases/{job_id}/follow-up,
        POST /api/v1/cases/{job_id}/results/{result_id}/outlines,
        POST /api/v1/cases/{job_id}/sign-off, POST /api/v1/cases/{job_id}/retract,
        POST /api/v1/jobs/{job_id}/retry, GET /families, POST /api/v1/families/{family}, GET /automl,
        GET /automl/{key}, GET /automl/{key}/report, GET /api/v1/automl, POST /api/v1/automl,
        POST /api/v1/automl/columns, GET /api/v1/automl/{key}, DELETE /api/v1/automl/{key},
        POST /api/v1/automl/{key}/predictions""",
    "admin": """
        GET /lab-codes, GET /api/v1/lab-codes,
        GET /health, GET /users, GET /audit, GET /api/v1/health, GET /api/v1/users, GET /api/v1/audit,
        GET /api/v1/audit.csv,
        GET /api/v1/jobs.csv, POST /api/v1/jobs/{job_id}/cancel, POST /api/v1/jobs/{job_id}/resend,
        POST /api/v1/peers/echo, POST /api/v1/models/{label}/activate, POST /api/v1/models/{label}/rollback,
        POST /api/v1/users, PATCH /api/v1/users/{name}, POST /api/v1/users/{name}/link""",
}
SIGN_OUT = "DELETE", "/api/v1/session"
ROUTES = {tuple(call.split()): role for role, calls in LEAST_ROLE.items() for call in calls.split(",")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with console_site(tmp_path_factory.mktemp("access")) as site:
        for role in ROLES:
            add_user(site, role)
        site.job_id = add_job(site, **SECRET_PATIENT)
        yield site


def events(site, **wanted):
    with site.database.read() as session:
        found = session.scalars(select(AuditEvent).filter_by(**wanted).order_by(AuditEvent.id))
        return [(event.action, [link.job_id for link in event.jobs]) for event in found]


def age(site, **times):
    """Move the times of the newest session into the past."""
    with site.database.write() as session:
        newest = session.scalar(
            select(Credential.id).filter_by(kind=CredentialKind.SESSION).order_by(Credential.id.desc())
        )
        session.execute(update(Credential).filter_by(id=newest).values(**times))


def test_every_route_has_its_role_listed(site):
    routes = iter_route_contexts(create_app(site.settings, site.database).routes)
    served = {(method, route.path) for route in routes for method in route.methods or () if method != "HEAD"}
    assert served == set(ROUTES)


@pytest.mark.parametrize("role", [None, *ROLES])
def test_every_route_as_each_role(site, role):
    http, order = client(site, role), [None, *ROLES]
    for (method, template), least in sorted(ROUTES.items(), key=lambda each: each[0] == SIGN_OUT):
        allowed = order.index(role) >= order.index(least)
        # Who may change things is given an id that does not exist. Everybody else gets the real one.
        real = method == "GET" or not allowed
        path = re.sub(r"\{\w+\}", "999", template.replace("{job_id}", str(site.job_id)) if real else template)
        answer = http.request(method, path, json={} if method != "GET" else None)
        if template == "/login/link":
            assert answer.status_code == 401
        elif allowed:
            assert answer.status_code in (200, 201, 404, 422) or template == "/readyz", (path, answer.text)
        elif role:
            assert answer.status_code == 403, path
        elif path.startswith("/api/"):
            assert answer.status_code == 401, path
        else:
            assert (answer.status_code, answer.headers["Location"][:7]) == (303, "/login?"), path
        if not (allowed and least):
            assert not any(identifier in answer.text for identifier in ("SECRET", "Secretname")), path
        assert answer.headers["Cache-Control"] == "no-store"
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert "unsafe" not in answer.headers["Content-Security-Policy"]


def test_every_answer_that_names_a_patient_is_audited(site):
    name, naming = add_user(site, "admin", "reader"), 0
    for template in (path for method, path in ROUTES if method == "GET"):
        if "{" in (path := template.replace("{job_id}", str(site.job_id))) or not ROUTES["GET", template]:
            continue
        http, before = client(site, name), len(events(site, actor=name))
        if "SECRET-ID" in http.get(path, headers={"X-Background": "1"}).text:
            naming += 1
            ((action, job_ids),) = events(site, actor=name)[before:]
            assert site.job_id in job_ids or action == "export jobs", path
    assert naming == 9


def test_a_page_that_refreshes_itself_is_one_event_and_the_log_holds_no_identifier(site):
    http = client(site, name := add_user(site, "admin", "watcher"))
    for _ in range(3):
        http.get("/jobs?q=SECRET-ID").raise_for_status()
    http.get("/api/v1/jobs.csv?patient=SECRET-ID").raise_for_status()
    assert events(site, actor=name)[1:] == [("list jobs", [site.job_id]), ("export jobs", [site.job_id])]
    found = http.get("/api/v1/audit", params={"patient": "SECRET-ID", "user": name})
    assert [event["action"] for event in found.json()["events"]] == ["export jobs", "list jobs"]
    assert "SECRET" not in http.get("/api/v1/audit?limit=500").text


def test_a_change_needs_the_token_of_its_own_session(site):
    http, other = client(site, "clinician"), client(site, "clinician")
    for token in ("", other.headers["X-CSRF-Token"]):
        assert http.post("/api/v1/uploads", headers={"X-CSRF-Token": token}).status_code == 403
    assert http.post("/api/v1/uploads").status_code == 201


def test_a_plain_form_cannot_sign_in(site):
    body = f'{{"name": "viewer", "password": "{PASSWORD}"}}'
    for headers in ({"Content-Type": "text/plain"}, {}):
        answer = client(site).post("/api/v1/session", content=body, headers=headers)
        assert answer.status_code == 422 and PASSWORD not in answer.text and not answer.cookies


def test_sessions_end(site):
    http = client(site, "viewer")
    age(site, used_at=after(-29 * 60))
    assert http.get("/api/v1/jobs", headers={"X-Background": "1"}).status_code == 200
    with site.database.read() as session:
        assert session.scalar(select(Credential.used_at).order_by(Credential.id.desc())) < after(-60)
    age(site, used_at=after(-31 * 60))
    assert http.get("/api/v1/jobs").status_code == 401

    http = client(site, "viewer")
    age(site, expires_at=after(-1))
    assert http.get("/api/v1/jobs").status_code == 401

    http = client(site, "viewer")
    kept = client(site, cookies=dict(http.cookies))
    http.delete("/api/v1/session").raise_for_status()
    assert kept.get("/api/v1/jobs").status_code == 401


def test_wrong_passwords_are_throttled_and_tell_nothing(site):
    name, http = add_user(site, "viewer", "forgetful"), client(site)
    unknown = http.post("/api/v1/session", json={"name": "my-password", "password": "x"})
    for _ in range(5):
        wrong = http.post("/api/v1/session", json={"name": name.upper(), "password": "wrong"})
        assert (wrong.status_code, wrong.json()) == (401, unknown.json())
    right = http.post("/api/v1/session", json={"name": name, "password": PASSWORD})
    assert right.status_code == 429 and 0 < int(right.headers["Retry-After"]) <= 30
    assert events(site, actor=name) == [("wrong password", [])] * 5
    assert not events(site, actor="my-password")


def test_the_wait_doubles_and_one_address_cannot_try_many_names():
    clock = [0.0]
    throttle = Throttle(lambda: clock[0])
    assert [throttle.attempt("a", "ward") for _ in range(6)] == [0, 0, 0, 0, 0, 30]
    clock[0] = 30
    assert [throttle.attempt("a", "ward") for _ in range(2)] == [0, 60]
    assert [bool(throttle.attempt(f"name{n}", "lab")) for n in range(31)] == [False] * 30 + [True]
    clock[0] = 4000
    assert [throttle.attempt("a", "lab") for _ in range(5)] == [0] * 5


def test_a_token_has_at_most_its_role_and_ends_with_its_user(site):
    name, admin = add_user(site, "clinician", "scripter"), client(site, "admin")
    person = client(site, name)
    assert "role" in person.post("/api/v1/tokens", json={"label": "x", "role": "admin"}).json()["fields"]
    reader, writer = (
        client(site, headers={"Authorization": f"Bearer {made.json()['secret']}"})
        for made in (person.post("/api/v1/tokens", json={"label": "x", "role": role}) for role in ROLES[:2])
    )
    assert [each.post("/api/v1/uploads").status_code for each in (reader, writer)] == [403, 201]
    assert writer.post("/api/v1/tokens", json={"label": "more"}).status_code == 403

    first = person.get("/api/v1/session").json()["tokens"][0]["id"]
    assert client(site, "viewer").delete(f"/api/v1/tokens/{first}").status_code == 404
    person.delete(f"/api/v1/tokens/{first}").raise_for_status()
    assert reader.get("/api/v1/jobs").status_code == 401

    admin.patch(f"/api/v1/users/{name}", json={"role": "viewer"}).raise_for_status()
    assert writer.post("/api/v1/uploads").status_code == 403
    for disabled in (True, False):
        admin.patch(f"/api/v1/users/{name}", json={"disabled": disabled}).raise_for_status()
    assert [each.get("/api/v1/jobs").status_code for each in (writer, person)] == [401, 401]


def test_an_admin_cannot_lock_themselves_out(site):
    for change in ({"role": "viewer"}, {"disabled": True}):
        assert client(site, "admin").patch("/api/v1/users/admin", json=change).status_code == 409


@pytest.mark.parametrize("then", ["//elsewhere.invalid", "https://elsewhere.invalid", "/\\elsewhere.invalid"])
def test_a_link_works_once_and_stays_on_this_site(site, then):
    link = client(site, "admin").post("/api/v1/users/viewer/link").json()["secret"]
    assert not client(site).head(link).cookies
    answer = client(site).get(f"{link}&next={then}")
    assert answer.headers["Location"] == "/"
    assert {"httponly", "samesite=lax"} <= set(answer.headers["Set-Cookie"].lower().split("; "))
    assert client(site).get(link).status_code == 401


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(site):
    name = add_user(site, "viewer", "changer")
    here, elsewhere = client(site, name), client(site, name)
    new = {"password": "another long phrase", "repeated": "another long phrase"}
    assert set(here.put("/api/v1/password", json=new).json()["fields"]) == {"current"}
    short = {"password": "short", "repeated": "short", "current": PASSWORD}
    assert set(here.put("/api/v1/password", json=short).json()["fields"]) == {"password"}
    here.put("/api/v1/password", json=new | {"current": PASSWORD}).raise_for_status()
    assert [each.get("/api/v1/jobs").status_code for each in (here, elsewhere)] == [200, 401]
    client(site, name, new["password"])


def test_the_database_holds_no_secret(site):
    http = client(site, "admin")
    token = http.post("/api/v1/tokens", json={"label": "x"}).json()["secret"]
    dump = "".join(sqlite3.connect(site.settings.data_dir / "hepacs.db").iterdump())
    assert "$argon2id$" in dump
    assert not any(secret in dump for secret in (PASSWORD, token, *dict(http.cookies).values()))


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/v1/jobs/99999999999999999999999", 404),
        ("/api/v1/jobs?q=a%00b", 422),
        ("/api/v1/jobs?since=0001-01-01", 422),
        ("/api/v1/jobs?before=99999999999999999999999", 422),
        ("/api/v1/cases/1?result_id=99999999999999999999999", 404),
        ("/api/v1/cases/1/results/1/files/..%2F..%2Fhepacs.db", 404),
        ("/api/v1/cases/1/results/1/slices/1?width=nan", 422),
        ("/jobs?status=nonsense", 422),
        ("/nowhere", 404),
    ],
)
def test_a_bad_address_gets_its_cause(site, path, status):
    assert client(site, "viewer").get(path).status_code == status


def test_a_large_body_is_refused(site):
    assert client(site).post("/api/v1/session", json={"name": "x" * 2**19}).status_code == 413


def test_follow_up_is_checked_field_by_field(site):
    http, job_id = client(site, "clinician"), add_job(site, patient_id="FOLLOWED", date=dt.date(2024, 1, 5))

    def faults(**values):
        return set(
            http.post(f"/api/v1/cases/{job_id}/follow-up", json={"values": values}).json().get("fields", ())
        )

    assert faults(operation="AR", albumin=40) == {"values.albumin"}
    assert faults(operation="sideways", operation_date="2999-01-01") == {"values.operation"}
    assert faults(operation_date="2999-01-01") == {"values.operation_date"}
    assert http.get(f"/api/v1/cases/{job_id}").json()["follow_up"] == {}
    assert faults(operation="AR", operation_date="2024-02-01") == set()
    assert faults(recurrence=True, recurrence_date="2024-01-20") == {"values.recurrence_date"}
    assert set(http.get(f"/api/v1/cases/{job_id}").json()["follow_up"]) == {"operation", "operation_date"}


def test_other_scans_are_only_the_same_patients(site):
    own = {"patient_id": "TWIN", "issuer": "HERE", "birth_date": "19500101"}
    first, second = add_job(site, **own), add_job(site, **own)
    add_job(site, **own | {"issuer": "THERE"})
    add_job(site, **own | {"birth_date": "19700101"})
    nameless = [add_job(site, patient_id="") for _ in range(2)]
    http = client(site, "viewer")
    assert [each["id"] for each in http.get(f"/api/v1/cases/{second}").json()["other_scans"]] == [first]
    assert http.get(f"/api/v1/cases/{nameless[1]}").json()["other_scans"] == []


@pytest.mark.parametrize("role", ["viewer", "admin"])
def test_pages_show_a_job_in_any_state_and_offer_a_signature_only_on_a_report(site, role):
    http = client(site, role)
    source = Source(study_instance_uid="1", series_instance_uid="2", sop_instance_uids=[], modality="CT")
    drawn = {"source": source, "mask_source": "model", "mask_evidence": "unvalidated"}
    states = [(status, None) for status in JobStatus if status not in (JobStatus.DONE, JobStatus.CANCELLED)]
    states += [
        (JobStatus(status), Result(status=status, reason="Why.")) for status in Status if status != "done"
    ]
    states += [
        (JobStatus.NEEDS_REVIEW, Result(status=Status.NEEDS_REVIEW, reason="Why.", **drawn)),
        (JobStatus.CANCELLED, report := Result(status=Status.DONE, liver_volume_ml=1500, **drawn)),
        (JobStatus.NEEDS_REVIEW, report),
        (JobStatus.DONE, report),
    ]
    for status, result in states:
        job_id = add_job(site, JobStatus.DONE if result else status, result=result, patient_id="", date=None)
        with site.database.write() as session:
            session.get(Job, job_id).status = status
        http.get(f"/jobs/{job_id}").raise_for_status()
        case = http.get(f"/cases/{job_id}").raise_for_status().text
        assert ("/sign-off" in case) == (status is JobStatus.DONE and role == "admin")
        assert role == "admin" or 'data-api="POST' not in case
    assert "does not rule one out" in case
    for path in ("/", "/jobs"):
        http.get(path).raise_for_status()


def test_the_log_says_who_opened_a_case_and_can_be_searched_and_exported(site, monkeypatch):
    monkeypatch.setattr(audit_section, "_EXPORTED_AT_ONCE", 1)
    patient = {"patient_id": "AUDITED", "patient_name": "Okafor^Ada"}
    opened, other = (add_job(site, **patient, accession_number=number) for number in ("AU1", "AU2"))
    http, admin = client(site, name := add_user(site, "viewer", "opener")), client(site, "admin")
    result_id = admin.get(f"/api/v1/jobs/{other}").json()["versions"][0]["id"]
    http.get(f"/api/v1/cases/{other}/results/{result_id}/key-slices")
    for headers in ({}, {"X-Background": "1"}, {}):
        http.get(f"/cases/{opened}", headers=headers).raise_for_status()
    assert events(site, actor=name)[1:] == [
        ("list key slices", [other]),
        ("view case", [opened]),
        ("list other scans", [other]),
        ("view case", [opened]),
    ]
    for search in ({"q": "okafor, a"}, {"accession": "AU1"}, {"patient": "AUDITED"}):
        exported = admin.get("/api/v1/audit.csv", params=search | {"action": "view case"})
        rows = csv.DictReader(exported.content.decode("utf-8-sig").splitlines())
        assert [(row["actor"], row["jobs"]) for row in rows] == [(name, str(opened))] * 2
    assert admin.get("/api/v1/audit?accession=AU2&action=view case").json()["events"] == []
