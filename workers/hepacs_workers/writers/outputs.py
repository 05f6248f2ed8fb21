"""Writing a result's files into a folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydicom.dataset import Dataset

from hepacs.domain.result import Result, Status
from hepacs.report.narrative import document_of
from hepacs.store import file_names
from hepacs_workers.scan import Scan
from hepacs_workers.stages.anatomy import Anatomy
from hepacs_workers.stages.plan import ResectionGeometry
from hepacs_workers.writers import header, page
from hepacs_workers.writers.anatomy_pictures import anatomy_pictures
from hepacs_workers.writers.anatomy_seg import anatomy_seg
from hepacs_workers.writers.documents import encapsulated_pdf, secondary_capture
from hepacs_workers.writers.seg import liver_seg
from hepacs_workers.writers.structured_reports import StructuredReports
from hepacs_workers.writers.structures import liver_and_lesions, point_in_liver
from hepacs_workers.writers.surfaces import as_glb, as_stl_archive, surfaces
from hepacs_workers.writers.typesetting import typeset


def write_outputs(result: Result, scan: Scan, folder: Path, earlier: Sequence[Path] = ()) -> None:
    """Write the DICOM files, report.pdf, the surfaces and result.json for a finished result and its scan.

    Its structured reports name those in the `earlier` folders as their predecessors. Each call makes
    new UIDs. The caller flushes the folder to the disk. Raises InputError if the images name no study.
    """
    stack, segmentation, document = scan.stack, scan.segmentation, document_of(result)
    source = stack.middle.instance.header
    structures = liver_and_lesions(result, segmentation)
    seg = liver_seg(result, stack, structures, segmentation)
    reports = StructuredReports(
        document, result, stack, structures, seg, point_in_liver(segmentation.mask.labels), earlier
    )
    content = page.report(document, result, scan)
    if scan.anatomy and result.anatomy and scan.anatomy.inside.any():
        content["anatomy"] |= _write_anatomy(result, scan, scan.anatomy, folder)
    pdf = typeset(content)
    outputs = {
        header.SEG: seg,
        header.MEASUREMENTS: reports.measurements(),
        header.DECISION: reports.decision(),
        header.REPORT: encapsulated_pdf(pdf, document, result, source),
        header.SUMMARY: secondary_capture(header.SUMMARY, pdf, document, result, source),
    }
    for kind, output in outputs.items():
        header.save(output, source, folder / kind.file_name)
    (folder / file_names.PDF).write_bytes(pdf)
    (folder / file_names.PAGE).write_text(json.dumps(content), encoding="ascii")
    write_json(result, folder)


def _write_anatomy(result: Result, scan: Scan, anatomy: Anatomy, folder: Path) -> dict[str, Any]:
    """anatomy.dcm and the surfaces. Gives the pictures for the second page."""
    removed = ResectionGeometry(anatomy).removed_by(result.proposed) if result.proposed else None
    if seg := anatomy_seg(result, scan, anatomy, removed):
        header.save(seg, scan.stack.middle.instance.header, folder / header.ANATOMY.file_name)
    meshes = surfaces(anatomy, result, removed)
    (folder / file_names.SURFACES_GLTF).write_bytes(as_glb(meshes))
    (folder / file_names.SURFACES_STL).write_bytes(as_stl_archive(meshes))
    pictures, legend = anatomy_pictures(anatomy, result, removed)
    return {"pictures": page.drawn(pictures, scan.stack), "legend": legend}


def write_notice(result: Result, source: Dataset, folder: Path) -> None:
    """notice.dcm, which says in the study of the image `source` why there is no report, and result.json."""
    header.save(_notice(result, source), source, folder / header.NOTICE.file_name)
    write_json(result, folder)


def write_draft(result: Result, scan: Scan, folder: Path) -> None:
    """For outlines in doubt: seg.dcm, described as a draft, a notice with pictures, and result.json."""
    document, source = document_of(result), scan.stack.middle.instance.header
    seg = liver_seg(result, scan.stack, liver_and_lesions(result, scan.segmentation), scan.segmentation)
    notice = secondary_capture(
        header.NOTICE, typeset(page.report(document, result, scan)), document, result, source
    )
    for kind, output in ((header.SEG, seg), (header.NOTICE, notice)):
        header.save(output, source, folder / kind.file_name)
    write_json(result, folder)


def warm_up() -> None:
    """Loads the fonts, both PDF engines and highdicom's tables, so that the first patient does not wait."""
    _notice(Result(status=Status.FAILED), header.unchecked({"StudyInstanceUID": "1"}))


def write_json(result: Result, folder: Path) -> None:
    (folder / file_names.RESULT_JSON).write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")


def _notice(result: Result, source: Dataset) -> Dataset:
    document = document_of(result)
    return secondary_capture(
        header.NOTICE, typeset(page.notice(document, result, source)), document, result, source
    )
