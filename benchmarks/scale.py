"""A burst of series on PostgreSQL and Redis: what two workers add, whether memory grows, and how many
jobs a second the broker and the database carry by themselves.

python -m benchmarks.scale [--series 1000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psutil
import pydicom
from sqlalchemy import func, select, update

from hepacs.store.base import now
from hepacs.store.tables import Job, JobStatus
from hepacs_service.demo.pacs import StandInPacs
from hepacs_workers.phantom import write_study
from tests.support.servers import Redis, Server, postgres, program, wait_for
from tests.support.site import Site, as_new_study

# A worker with the analysis taken out: it claims, and ends the job at once.
IDLE_WORKER = """
import sys
from hepacs.shell import main
from hepacs_workers.queue.attempt import Attempt, JobStatus
Attempt.run = lambda self: self._end(JobStatus.DONE, None)
sys.argv[1:1] = ["worker", "--config"]
main()
"""


def finished(site):
    with site.database.read() as session:
        return session.scalar(select(func.count()).select_from(Job).where(Job.due_at.is_(None)))


def jobs_a_second(site, until):
    first, started = finished(site), time.perf_counter()
    while (last := finished(site)) < until:
        time.sleep(0.25)
    return (last - first) / (time.perf_counter() - started)


def one_core_worker(site, core):
    pinned = partial(os.sched_setaffinity, 0, {sorted(os.sched_getaffinity(0))[core]})
    return site.process("worker", f"worker{core}", preexec_fn=pinned)


def memory_mb(server):
    process = psutil.Process(server.process.pid)
    return round(max(each.memory_info().rss for each in [process, *process.children()]) / 1e6)


def main(folder, series):
    phantom = [pydicom.dcmread(path) for path in write_study(folder / "phantom", matrix=128, slices=28)]
    with ExitStack() as parts:
        pacs = parts.enter_context(closing(StandInPacs()))
        urls = {
            "database_url": parts.enter_context(postgres()).new_database(),
            "broker_url": parts.enter_context(Redis(folder / "redis")).url,
        }
        site = Site(folder / "site", pacs.port, {"outputs": ["decision"]}, **urls)
        service = parts.enter_context(site.process("serve"))

        def send(name):
            for number, dataset in enumerate(as_new_study(phantom, name)):
                dataset.save_as(folder / "phantom" / f"{number}.new")
            address = ["-aet", "PACS", "-aec", "HEPACS", "127.0.0.1", str(site.port)]
            subprocess.run([program("storescu"), *address, *folder.glob("phantom/*.new")], check=True)

        for number in range(series):
            send(f"P{number}")
            if number == series // 10:
                early = memory_mb(service)
        with site.database.write() as session:
            session.execute(update(Job).values(backfill=True))

        with one_core_worker(site, 0) as worker:
            jobs_a_second(site, 3)
            alone = jobs_a_second(site, 3 + series // 25)
            with one_core_worker(site, 1):
                site.wait_for_worker("worker1")
                before = finished(site)
                send("LIVE")
                wait_for(lambda: status_of(site, series + 1) is JobStatus.DONE, "the live scan")
                done = finished(site)
                print(f"A live scan was done within {done - before} jobs, ahead of {series + 1 - done}.")
                worker_early = memory_mb(worker)
                together = jobs_a_second(site, series + 1)
                print(f"One worker {alone:.2f} jobs/s, two {together:.2f}, ratio {together / alone:.2f}")
                print(f"The worker's memory: {worker_early} MB early, {memory_mb(worker)} MB at the end")
        wait_for(lambda: len(pacs.received) == series + 1, "every result to be in PACS")
        print(f"All {series + 1} results are in PACS.")
        print(f"The listener's memory: {early} MB early, {memory_mb(service)} MB at the end")

        with Server([sys.executable, "-c", IDLE_WORKER, site.config], folder / "site/idle.log", lambda: True):
            site.wait_for_worker("idle")
            with site.database.write() as session:
                session.execute(update(Job).values(status=JobStatus.QUEUED, due_at=now()))
            print(f"With the analysis taken out, one worker: {jobs_a_second(site, series + 1):.0f} jobs/s")


def status_of(site, job_id):
    with site.database.read() as session:
        return session.scalar(select(Job.status).filter_by(id=job_id))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000)
    os.environ["TCP_NODELAY"] = "1"  # for DCMTK
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().series)
