"""Writing a result's files into a folder."""

from pathlib import Path

from pydicom.dataset import Dataset

from hepacs import files
from hepacs.result import Result, Status
from hepacs_workers.dicom.encoding import save
from hepacs_workers.dicom.stacks import Stack
from hepacs_workers.reports import kinds, page
from hepacs_workers.reports.decision import decision_report
from hepacs_workers.reports.documents import write_encapsulated_pdf, write_secondary_capture
from hepacs_workers.reports.header import study_references
from hepacs_workers.reports.measurements import measurements_report
from hepacs_workers.reports.pictures import key_pictures
from hepacs_workers.reports.seg import source_headers, write_seg
from hepacs_workers.reports.segments import segments_of
from hepacs_workers.reports.typesetting import rendered, typeset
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
    seg_path, pdf_path = folder / kinds.SEG.file_name, folder / files.PDF
    seg = write_seg(result, stack, segmentation, segments, seg_path)
    evidence = study_references([*source_headers(stack), seg])
    measurements = measurements_report(result, stack, segments, seg, evidence)
    pdf = typeset(page.report(result, stack, key_pictures(volume, segmentation, result)))
    pdf_path.write_bytes(pdf)
    return [
        seg_path,
        save(measurements, folder / kinds.MEASUREMENTS.file_name),
        save(decision_report(result, stack, segments, evidence), folder / kinds.DECISION.file_name),
        write_encapsulated_pdf(pdf, source, result, folder),
        write_secondary_capture(kinds.SUMMARY, pdf, source, result, folder),
        pdf_path,
        write_json(result, folder),
    ]


def write_notice(result: Result, header: Dataset, folder: Path) -> list[Path]:
    """notice.dcm, which says in the study of the image `header` why there is no report, and result.json."""
    folder.mkdir(parents=True, exist_ok=True)
    pdf = typeset(page.notice(result, header))
    return [write_secondary_capture(kinds.NOTICE, pdf, header, result, folder), write_json(result, folder)]


def warm_up() -> None:
    """Loads the fonts and both engines, so that the first patient does not wait."""
    rendered(typeset(page.notice(Result(status=Status.FAILED), Dataset())))


def write_json(result: Result, folder: Path) -> Path:
    path = folder / files.RESULT_JSON
    path.write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return path
