"""Watch a study go from a stand-in PACS through hepacs and back."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hepacs.cli.options import writable
from hepacs.cli.terminal import print_note, spinner
from hepacs.imaging.dicom.instances import files_in
from hepacs.store.tables import JobStatus
from hepacs_service.demo.showing import show_job
from hepacs_service.demo.site import throwaway_site
from hepacs_workers.phantom import write_study

app = typer.Typer()


@app.command()
def demo(
    dicom_dir: Annotated[
        Path | None, typer.Argument(exists=True, metavar="[DICOM_DIR]", help="Default: a generated study.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit when the result is back.")] = False,
    arterial_only: Annotated[
        bool, typer.Option("--arterial-only", help="Take the series as arterial, as if PACS had chosen it.")
    ] = False,
    out: Annotated[
        Path, typer.Option(file_okay=False, callback=writable, metavar="DIR", help="For what came back.")
    ] = Path("hepacs-demo"),
) -> None:
    """Start the service and a stand-in PACS, send a study, and show what came back.

    Example: hepacs demo --once
    """
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the service and its copy of the study go too
        signal.signal(ending, lambda *_: sys.exit(0))
    with throwaway_site(arterial_only=arterial_only) as site:
        if dicom_dir is None:
            print_note("Generating a liver CT in three phases. It is a phantom, not a patient.")
            # In slices of 3 mm. At 4 mm the segmenter takes the liver's last slices for doubtful lesions.
            write_study(
                dicom_dir := site.folder / "study", phases=("unenhanced", "arterial", "portal"), slices=75
            )
        for problem in site.send(files_in(dicom_dir)):
            print_note(f"Not stored: {problem}")
        print_note("Analysing. The first run also compiles the radiomics kernels, which takes a while.")
        with spinner("Working"):
            job_ids = site.wait_for(site.finished_jobs)
        statuses = {show_job(site, each, out / f"job-{each}" if job_ids[1:] else out) for each in job_ids}
        if not once:
            link = site.login_link(f"/cases/{job_ids[0]}")
            print(f"\nOpen the console with this link, which works once:\n{link}", flush=True)
            print_note(f"\nStill running; Ctrl-C stops it. Try: hepacs jobs list --config {site.config}")
            with suppress(KeyboardInterrupt):
                site.service.wait()
    failed = statuses & {JobStatus.FAILED, JobStatus.PARKED}
    raise typer.Exit(1 if failed else 0 if statuses == {JobStatus.DONE} else 3)
