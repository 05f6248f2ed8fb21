"""The console's pages over HTTP, with many jobs in PostgreSQL: python -m benchmarks.console [JOBS]

Every job has a study, a series and a result, and every tenth has stages and deliveries. The results that a
timed page shows have their real size, with 980 features. Each request is a new view, so it is audited too.
Before that, one real CT goes from its upload to its sign-off.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from sqlalchemy import text

from benchmarks.real import unpack
from hepacs.domain.result import Features, Result, Status
from tests.support.console import PASSWORD, add_user, client, console_running, console_site
from tests.support.results import FIRST_DAY
from tests.support.servers import postgres
from tests.support.site import Site

LIMIT_MS = 200
REPEATS = 9
FILLED = ("studies", "jobs", "series", "results", "stages", "deliveries", "audit_events", "audited_jobs")
FILL = """
INSERT INTO studies (id, study_instance_uid, patient_id, issuer, patient_name, birth_date, sex,
                     accession_number, date, sender)
SELECT n, '1.2.826.0.1.' || n, 'P' || lpad((n / 3)::text, 7, '0'), '',
       (ARRAY['Chen','Smith','Okafor','Garcia','Novak'])[1 + n % 5] || left(md5((n / 3)::text), 4) || '^Jo',
       '19600101', 'F', 'A' || lpad(n::text, 8, '0'), current_date - (:jobs - n) / 288,
       CASE WHEN n <= :jobs / 100 THEN 'OLD_PACS' WHEN n % 50 = 0 THEN 'MR2' ELSE 'PACS' END
FROM generate_series(1, :jobs) n;
INSERT INTO jobs (id, study_id, status, revision, backfill, queue, attempts, review, created_at,
                  last_image_at, updated_at)
SELECT n, n, CASE WHEN n % 10007 = 0 THEN 'parked' WHEN n % 100 = 1 THEN 'failed'
                  WHEN n % 100 = 2 THEN 'needs_review' ELSE 'done' END, 1, false, 'cpu', 0, '{}', t, t, t
FROM generate_series(1, :jobs) n, LATERAL (SELECT now() - (:jobs - n) * interval '5 min' AS t) moment;
INSERT INTO series (id, study_id, series_instance_uid, modality, description)
SELECT n, n, '1.2.826.0.2.' || n, 'CT', 'Arterial' FROM generate_series(1, :jobs) n;
INSERT INTO results (id, job_id, version, status, is_current, fingerprint, folder, document, created_at)
SELECT id, id, 1, 'done', true, '', '', '{"status": "done"}', created_at + interval '9 s' FROM jobs;
INSERT INTO stages (job_id, revision, name, started_at, seconds)
SELECT n, 1, name, now(), 1 FROM generate_series(10, :jobs, 10) n,
       unnest(ARRAY['choose', 'segment', 'measure', 'radiomics', 'predict', 'write']) name;
INSERT INTO deliveries (result_id, destination, file, status, attempts, due_at, sent_at)
SELECT n, 'PACS', file, 'sent', 1, now(), now() FROM generate_series(10, :jobs, 10) n,
       unnest(ARRAY['seg.dcm', 'measurements.dcm', 'decision.dcm', 'report.dcm', 'summary.dcm']) file;
INSERT INTO audit_events (at, actor, address, action, detail)
SELECT created_at, 'admin', '', 'view case', '' FROM jobs;
INSERT INTO audited_jobs (event_id, job_id) SELECT id, id FROM jobs
"""


def fill(database, jobs):
    """Indexes are built after the rows, which is many times as fast."""
    with database.write() as session:
        session.execute(text("SET LOCAL session_replication_role = replica"))
        session.execute(text("SET LOCAL maintenance_work_mem = '256MB'"))
        plain = (
            "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = ANY(:tables) "
            "AND indexname NOT IN (SELECT conname FROM pg_constraint)"
        )
        indexes = session.execute(text(plain), {"tables": list(FILLED)}).all()
        for name, _ in indexes:
            session.execute(text(f"DROP INDEX {name}"))
        for statement in FILL.replace(":jobs", str(jobs)).split(";"):
            session.execute(text(statement))
        for _, definition in indexes:
            session.execute(text(definition))
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would have by then


def give_real_size(database, job_ids):
    values = {f"wavelet-LLH_glszm_SomeLongFeatureName{number}": number / 7 for number in range(980)}
    features = Features(values=values, settings={}, engine="hepacs")
    result = Result(status=Status.DONE, radiomics=features, **dict(FIRST_DAY))
    with database.write() as session:
        change = text("UPDATE results SET document = CAST(:document AS json) WHERE job_id = ANY(:ids)")
        session.execute(change, {"document": json.dumps(result.model_dump(mode="json")), "ids": job_ids})


def pages(jobs):
    """Each has a name, a path, and the call that says which jobs it shows."""
    middle, long_ago = jobs // 20 * 10, time.strftime("%Y-%m-%d", time.localtime(time.time() - jobs * 150))
    searches = {
        "List": "",
        "List, half way down": f"before={middle}",
        "Search: one patient": f"q=p{middle // 3:07}",
        "Search: one accession number": f"q=A{middle:08}",
        "Search: a common name": "q=okafor",
        "Search: a rare name": "q=okafor1a",
        "Search: the start of 30,000 old IDs": "q=P000",
        "Search: nothing matches": "q=zz",
        "Filter: a rare status": "status=parked",
        "Filter: a sender of long ago": "sender=OLD_PACS",
        "Filter: until long ago": f"until={long_ago}",
        "Filters together": f"q=smith&status=failed&sender=PACS&until={long_ago}",
    }
    yield from ((name, f"/jobs?{query}", f"/api/v1/jobs?{query}") for name, query in searches.items())
    yield "A job's page", f"/jobs/{middle}", f"/api/v1/jobs?q=%23{middle}"
    yield "A case's page", f"/cases/{middle}", f"/api/v1/jobs?q=%23{middle}"
    yield "Worklist", "/", "/api/v1/worklist"
    yield from ((name, f"/{name.lower()}", "/api/v1/jobs?q=zz") for name in ("Audit", "Health", "Metrics"))


def cpu_seconds(server):
    """Of this process and of the database's, which a busy machine distorts less than it does the clock."""
    database = psutil.Process(server.process.pid)
    return time.process_time(), sum(sum(each.cpu_times()[:4]) for each in (database, *database.children()))


def one_case(folder):
    """The requests that read images."""
    files = [path for path in unpack("hcc_ct", folder).rglob("*") if path.is_file()]

    def timed(name, *requests):
        start = time.perf_counter()
        answers = [http.request(*line, **body).raise_for_status() for *line, body in requests]
        print(f"{name:46}{(time.perf_counter() - start) * 1000 / len(answers):7.0f} ms")
        return answers[-1]

    with console_site(folder / "site") as site:
        http = client(site, add_user(site, "clinician"))
        upload = f"/api/v1/uploads/{http.post('/api/v1/uploads').json()['upload']}"
        contents = [("POST", f"{upload}/files", {"content": path.read_bytes()}) for path in files]
        timed(f"Upload: each of {len(files)} files", *contents)
        timed("Upload: making them a job (first use)", ("POST", f"{upload}/analysis", {"json": {}}))
        job = site.work()
        case, seen = f"/api/v1/cases/{job['id']}", {"result_id": job["versions"][-1]["id"]}
        slices = f"{case}/results/{seen['result_id']}/slices"
        count = timed("Viewer: opening the series (first use)", ("GET", slices, {})).json()["count"]
        timed("Viewer: each slice", *(("GET", f"{slices}/{number + 1}", {}) for number in range(count)))
        preview = "POST", f"{case}/preview", {"json": seen | {"values": {"albumin": 35}}}
        timed("Review: the first preview", preview)
        timed("Review: a further preview", preview)
        timed("Sign-off", ("POST", f"{case}/sign-off", {"json": seen}))


def main(jobs):
    with tempfile.TemporaryDirectory() as folder:
        one_case(Path(folder))
    with tempfile.TemporaryDirectory() as folder, postgres() as server:
        site = Site(Path(folder), database_url=server.new_database())
        fill(site.database, jobs)
        add_user(site, "admin")
        with console_running(site.settings, site.database):
            sessions = [client(site, "admin", PASSWORD) for _ in range(REPEATS + 1)]
            print(f"{jobs:,} jobs. Median and slowest of {REPEATS}; the limit is {LIMIT_MS} ms.")
            for name, path, call in pages(jobs):
                shown = [job["id"] for job in sessions[0].get(call).raise_for_status().json()["jobs"]]
                give_real_size(site.database, shown)
                sessions[0].get(path).raise_for_status()
                before = cpu_seconds(server)
                answers = [session.get(path).raise_for_status() for session in sessions[1:]]
                ours, theirs = (
                    (now - then) * 1000 / REPEATS
                    for now, then in zip(cpu_seconds(server), before, strict=True)
                )
                times = [answer.elapsed.total_seconds() * 1000 for answer in answers]
                median = statistics.median(times)
                figures = f"{median:7.0f} ms{max(times):7.0f} ms{median / LIMIT_MS:7.2f} of the limit"
                figures += f"   (CPU: {ours:.0f} ms here, {theirs:.0f} ms in PostgreSQL)"
                print(f"{name:38}{len(shown):3} jobs{figures}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
