"""Writing a result's files into a folder."""

from pathlib import Path

from pydicom.dataset import Dataset

from hepacs.result import Result
from hepacs_workers.dicom.stacks import Stack
from hepacs_workers.reports import kinds, page
from hepacs_workers.reports.decision import decision_report
from hepacs_workers.reports.documents import encapsulated_pdf, secondary_capture
from hepacs_workers.reports.header import save, study_references
from hepacs_workers.reports.measurements import measurements_report
from hepacs_workers.reports.pictures import key_pictures
from hepacs_workers.reports.seg import source_headers, write_seg
from hepacs_workers.reports.segments import segments_of
from hepacs_workers.reports.typesetting import Page
from hepacs_workers.volume import Segmentation, Volume


def write_outputs(
    result: Result, stack: Stack, volume: Volume, segmentation: Segmentation, folder: Path
) -> list[Path]:
    """The DICOM files in the order in which to send them, then report.pdf and result.json.

    Each call makes new UIDs. The caller flushes the folder to the disk.
    """
    folder.mkdir(parents=True, exist_ok=True)
    source = stack.middle.instance.header
    segments = segments_of(result, segmentation)
    seg_path, pdf_path = folder / kinds.SEG.file_name, folder / "report.pdf"
    seg = write_seg(result, stack, segmentation, segments, seg_path)
    evidence = study_references([*source_headers(stack), seg])
    typeset = Page(page.report(result, stack, key_pictures(volume, segmentation, result)))
    pdf = typeset.as_pdf()
    pdf_path.write_bytes(pdf)
    objects = {
        kinds.MEASUREMENTS: measurements_report(result, stack, segments, seg, evidence),
        kinds.DECISION: decision_report(result, stack, segments, evidence),
        kinds.REPORT: encapsulated_pdf(pdf, source, result),
        kinds.SUMMARY: secondary_capture(kinds.SUMMARY, typeset.as_image(), source, result),
    }
    paths = [save(dataset, folder / kind.file_name) for kind, dataset in objects.items()]
    return [seg_path, *paths, pdf_path, write_json(result, folder)]


def write_notice(result: Result, header: Dataset, folder: Path) -> list[Path]:
    """notice.dcm, which says in the study of the image `header` why there is no report, and result.json."""
    folder.mkdir(parents=True, exist_ok=True)
    notice = secondary_capture(kinds.NOTICE, Page(page.notice(result, header)).as_image(), header, result)
    return [save(notice, folder / kinds.NOTICE.file_name), write_json(result, folder)]


def write_json(result: Result, folder: Path) -> Path:
    path = folder / "result.json"
    path.write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return path
