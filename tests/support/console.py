"""Users, clients and stored jobs for tests of the console."""

import datetime as dt
import ssl
import threading
import uuid
from contextlib import contextmanager
from functools import cache

import httpx

from hepacs.domain.result import Result, Status
from hepacs.store import accounts
from hepacs.store.tables import Job, JobStatus, StoredResult, Study
from hepacs_service.console.server import console_server, listening_socket
from tests.support.results import FIRST_DAY
from tests.support.site import Site

PASSWORD = "correct horse battery"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--enable-unsafe-swiftshader",  # WebGL2 in software
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_default_trust = cache(ssl.create_default_context)


@contextmanager
def console_running(settings, database):
    """In a thread of this process."""
    with listening_socket(settings.console) as listening, console_server(settings, database) as server:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def console_site(folder, **settings):
    """A site with only its console running."""
    site = Site(folder, **settings)
    with console_running(site.settings, site.database):
        yield site
    site.database.engine.dispose()


def add_user(site, role, name=None, full_name=""):
    with site.database.write() as session:
        user = accounts.add(session, name or role, accounts.UserRole(role), full_name)
        accounts.set_password(session, user, PASSWORD)
    return user.name


def client(site, name=None, password=PASSWORD, verify=None, **options):
    """Signed in as `name`, or as nobody."""
    options |= {"trust_env": False, "timeout": 240, "verify": verify or _default_trust()}
    http = httpx.Client(base_url=site.settings.console.url, **options)
    if name:
        answer = http.post("/api/v1/session", json={"name": name, "password": password}).raise_for_status()
        http.headers["X-CSRF-Token"] = answer.json()["csrf_token"]
    return http


def add_job(site, status=JobStatus.DONE, created_at=None, signed_by=None, result=None, **study):
    """A job with a made-up result and no images. Gives its id."""
    result = result or Result(status=Status.DONE, **dict(FIRST_DAY))
    known = {"patient_id": "P1", "sender": "PACS", "date": dt.date.today()} | study
    job = Job(study=Study(study_instance_uid=f"2.25.{uuid.uuid4().int}", **known), status=status)
    job.created_at = created_at or dt.datetime.now(dt.UTC)
    if status in (JobStatus.DONE, JobStatus.CANCELLED):
        stored = StoredResult(
            version=1,
            status=result.status,
            is_current=True,
            fingerprint="",
            folder="nowhere",
            document=result.model_dump(mode="json"),
            signed_by=signed_by,
            signed_at=job.created_at if signed_by else None,
        )
        job.results.append(stored)
    with site.database.write() as session:
        session.add(job)
    return job.id


def visit(page, name, path):
    assert page.request.post("/api/v1/session", data={"name": name, "password": PASSWORD}).ok
    page.goto(path)


def press(place, name):
    place.get_by_role("button", name=name).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
