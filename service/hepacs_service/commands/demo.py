"""Watch a study go from a stand-in PACS through hepacs and back."""

import io
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import pydicom
import typer
from rich.console import Console
from rich.progress import Progress
from sqlalchemy import select

from hepacs import wording
from hepacs.errors import HepacsError, InputError
from hepacs.logs import silence_libraries
from hepacs.result import Result
from hepacs.store.tables import DeliveryStatus, Job, JobStatus
from hepacs.terminal import printable
from hepacs_service.demo.site import Site, throwaway_site
from hepacs_workers.dicom.instances import files_in, read_instances
from hepacs_workers.phantom import write_study
from hepacs_workers.queue.stored_scan import stored_scan
from hepacs_workers.reports import overlay_picture

app = typer.Typer()
_console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


@app.command()
def demo(
    dicom_dir: Annotated[
        Path | None, typer.Argument(exists=True, metavar="[DICOM_DIR]", help="Default: a generated study.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit when the result is back.")] = False,
    arterial_only: Annotated[
        bool, typer.Option("--arterial-only", help="Take the series as arterial, as if PACS had chosen it.")
    ] = False,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where to save what came back.")] = Path(
        "hepacs-demo"
    ),
) -> None:
    """Start the service and a stand-in PACS, send a study, and show what came back.

    Example: hepacs demo --once
    """
    silence_libraries()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with throwaway_site(arterial_only=arterial_only) as site:
        _send(site, files_in(dicom_dir) if dicom_dir else _generate(site))
        _console.print("Analysing. The first run also compiles the radiomics kernels, which takes a while.")
        with _console.status("Working"):
            job_ids = site.wait_for(lambda: _finished_jobs(site))
        folders = [out] if len(job_ids) == 1 else [out / f"job-{job_id}" for job_id in job_ids]
        statuses = {_show(site, job_id, folder) for job_id, folder in zip(job_ids, folders, strict=True)}
        if not once:
            link = site.login_link(f"/cases/{job_ids[0]}")
            print(f"\nOpen the console with this link, which works once:\n{link}", flush=True)
            _console.print(f"\nStill running; Ctrl-C stops it. Try: hepacs jobs list --config {site.config}")
            with suppress(KeyboardInterrupt):
                site.service.wait()
    failed = statuses & {JobStatus.FAILED, JobStatus.PARKED}
    raise typer.Exit(1 if failed else 0 if statuses == {JobStatus.DONE} else 3)


def _generate(site: Site) -> list[Path]:
    _console.print("Generating a liver CT in three phases. It is a phantom, not a patient.")
    return write_study(site.folder / "study", phases=("unenhanced", "arterial", "portal"))


def _send(site: Site, files: list[Path]) -> None:
    instances, problems = read_instances(files)
    if not any(instance.is_image for instance in instances):
        raise InputError(". ".join(["There is no CT or MR image to send", *problems[:1]]) + ".")
    site.wait_for(site.is_listening)
    with Progress(console=_console) as progress:
        task = progress.add_task("PACS sends by C-STORE", total=len(instances))
        problems += site.pacs.send(instances, site.settings.listener.port, lambda: progress.advance(task))
    for problem in problems:
        _console.print(printable(f"Not stored: {problem}"))


def _finished_jobs(site: Site) -> list[int] | None:
    with site.database.read() as session:
        jobs = session.scalars(select(Job).order_by(Job.id)).all()
        if not jobs:
            raise HepacsError("None of the files was stored, so there is nothing to analyse.")
        deliveries = [each for job in jobs for result in job.results for each in result.deliveries]
        busy = any(job.due_at for job in jobs) or any(
            each.status is DeliveryStatus.PENDING for each in deliveries
        )
        return None if busy else [job.id for job in jobs]


def _show(site: Site, job_id: int, out: Path) -> JobStatus:
    with site.database.read() as session:
        job = session.get_one(Job, job_id)
        if job.current is None:
            print(printable(f"The job is {job.status}: {job.reason}"))
            return job.status
        result = Result.model_validate(job.current.document)
        shutil.copytree(
            site.settings.data_dir / job.current.folder,
            out,
            ignore=shutil.ignore_patterns("*.npz", ".*"),
            dirs_exist_ok=True,
        )
        if result.source:
            scan = stored_scan(session, job.current, site.settings)
            overlay_picture(scan.volume, scan.segmentation, result).save(out / "overlay.png")
    print(f"\n{printable(wording.as_text(result))}\n")
    for dataset in (pydicom.dcmread(io.BytesIO(content)) for content in site.pacs.received.values()):
        if dataset.StudyInstanceUID == (result.source and result.source.study_instance_uid):
            print(printable(f"PACS received {dataset.Modality:3}  {dataset.SeriesDescription}"))
    print(f"Saved in {out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
    return job.status
