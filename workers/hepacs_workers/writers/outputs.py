"""Writing a result's files into a folder."""

from pathlib import Path

from pydicom.dataset import Dataset

from hepacs.domain.result import Result, Status
from hepacs.imaging.dicom.encoding import save
from hepacs.store import file_names
from hepacs_workers.scan import Scan
from hepacs_workers.writers import kinds, page
from hepacs_workers.writers.decision import decision_report
from hepacs_workers.writers.documents import write_encapsulated_pdf, write_secondary_capture
from hepacs_workers.writers.header import study_references
from hepacs_workers.writers.measurements import measurements_report
from hepacs_workers.writers.pictures import key_pictures
from hepacs_workers.writers.seg import source_headers, write_seg
from hepacs_workers.writers.segments import segments_of
from hepacs_workers.writers.typesetting import rendered, typeset


def write_outputs(result: Result, scan: Scan, folder: Path) -> None:
    """The five DICOM files, report.pdf and result.json.

    Each call makes new UIDs. The caller flushes the folder to the disk.
    """
    stack, source = scan.stack, scan.stack.middle.instance.header
    segments = segments_of(result, scan.segmentation)
    seg = write_seg(result, stack, scan.segmentation, segments, folder / kinds.SEG.file_name)
    evidence = study_references([*source_headers(stack), seg])
    save(measurements_report(result, stack, segments, seg, evidence), folder / kinds.MEASUREMENTS.file_name)
    save(decision_report(result, stack, segments, evidence), folder / kinds.DECISION.file_name)
    pdf = typeset(page.report(result, stack, key_pictures(scan.volume, scan.segmentation, result)))
    (folder / file_names.PDF).write_bytes(pdf)
    write_encapsulated_pdf(pdf, source, result, folder)
    write_secondary_capture(kinds.SUMMARY, pdf, source, result, folder)
    write_json(result, folder)


def write_notice(result: Result, header: Dataset, folder: Path) -> None:
    """notice.dcm, which says in the study of the image `header` why there is no report, and result.json."""
    write_secondary_capture(kinds.NOTICE, typeset(page.notice(result, header)), header, result, folder)
    write_json(result, folder)


def warm_up() -> None:
    """Loads the fonts and both engines, so that the first patient does not wait."""
    rendered(typeset(page.notice(Result(status=Status.FAILED), Dataset())))


def write_json(result: Result, folder: Path) -> None:
    (folder / file_names.RESULT_JSON).write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
