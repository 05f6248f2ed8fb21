"""What came back from the service, on the screen and in a folder."""

import io
import shutil
from pathlib import Path

import pydicom

from hepacs.cli.terminal import print_series, printable
from hepacs.domain.result import Result
from hepacs.report import narrative
from hepacs.store.file_names import RESULT_FILES
from hepacs.store.tables import Job, JobStatus
from hepacs_service.demo.site import Site
from hepacs_workers.jobs.stored_scan import stored_scan
from hepacs_workers.writers import overlay_picture

OVERLAY = "overlay.png"


def show_job(site: Site, job_id: int, out: Path) -> JobStatus:
    # A report of an earlier run, perhaps another patient's, must not pass for this one's.
    for name in (*RESULT_FILES, OVERLAY):
        (out / name).unlink(missing_ok=True)
    with site.database.read() as session:
        job = session.get_one(Job, job_id)
        if job.current is None:
            print(printable(f"The job is {job.status}: {job.reason}"))
            return job.status
        result = Result.model_validate(job.current.document)
        folder = site.settings.data_dir / job.current.folder
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns("*.npz", ".*"), dirs_exist_ok=True)
        if result.source:
            scan = stored_scan(session, job.current, site.settings)
            overlay_picture(scan.volume, scan.segmentation, result).save(out / OVERLAY)
    print(f"\n{printable(narrative.as_text(result))}\n")
    if result.source is None and result.series:
        print_series(result.series)
        print("\nTo have a series analysed anyway, give a folder with it alone, and --arterial-only.")
    for dataset in (pydicom.dcmread(io.BytesIO(content)) for content in site.pacs.received.values()):
        if dataset.StudyInstanceUID == (result.source and result.source.study_instance_uid):
            print(printable(f"PACS received {dataset.Modality:3}  {dataset.SeriesDescription}"))
    print(f"Saved in {out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
    return job.status
