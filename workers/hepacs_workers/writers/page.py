"""What stands on the page, as the plain data that page.typ lays out."""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any

from pydicom import config
from pydicom.dataset import Dataset
from pydicom.valuerep import PersonName

from hepacs.domain import codes
from hepacs.domain.header_text import header_text
from hepacs.domain.identity import software_version
from hepacs.domain.result import DISCLAIMER, Choice, Lesion, Result, SeriesVerdict, Status, SurvivalEstimate
from hepacs.imaging.dicom.elements import string
from hepacs.imaging.dicom.stacks import Stack
from hepacs.report import narrative, rounding, wording
from hepacs_workers.writers.header import date_of, sex_of
from hepacs_workers.writers.pictures import SIDE, Picture
from hepacs_workers.writers.segments import (
    DOUBTFUL_COLOUR,
    LESION_COLOUR,
    LIVER_COLOUR,
    by_importance,
    colour_of,
)

LISTED_LESIONS = 6
LISTED_SERIES = 8


def report(result: Result, stack: Stack, pictures: Sequence[Picture]) -> dict[str, Any]:
    advice = result.recommendation
    legend = {"Liver": LIVER_COLOUR}
    if wording.counted_lesions(result):
        legend["Lesion"] = LESION_COLOUR
    if any(lesion.doubtful for lesion in result.lesions):
        legend["Doubtful lesion"] = DOUBTFUL_COLOUR
    lesions = by_importance(result)
    unlisted = len(lesions) - LISTED_LESIONS
    return _heading(result, stack.middle.instance.header) | {
        "pictures": [{"svg": _as_svg(picture), "caption": _caption(picture, stack)} for picture in pictures],
        "legend": list(legend.items()),
        "mask": wording.mask(result),
        "volumes": wording.liver_volumes(result),
        "lesions": [_lesion(lesion, result) for lesion in lesions[:LISTED_LESIONS]],
        "lesion_notes": [f"And {unlisted} more, listed in the measurements report."] if unlisted > 0 else [],
        "criteria": [
            [codes.CRITERIA[item.name].meaning, item.answer, wording.sentence(wording.criterion_basis(item))]
            for item in (advice.criteria if advice else [])
        ],
        "advice_notes": wording.recommendation_notes(advice) if advice else [],
        "survival": [_survival(estimate) for estimate in result.survival],
        "survival_notes": wording.survival_notes(result),
        "lists": narrative.supporting_sections(result),
    }


def notice(result: Result, source: Dataset) -> dict[str, Any]:
    """It holds no measurement: whatever was found is not to be relied on."""
    verdicts = sorted(result.series, key=lambda verdict: not verdict.chosen)
    lines = [_series(verdict) for verdict in verdicts[:LISTED_SERIES]]
    if len(verdicts) > LISTED_SERIES:
        lines.append(f"And {len(verdicts) - LISTED_SERIES} more.")
    return _heading(result, source) | {"lists": [narrative.Section("Series", lines)] if lines else []}


def _heading(result: Result, source: Dataset) -> dict[str, Any]:
    advice = result.recommendation if result.status is Status.DONE else None
    name = _name(source)
    born, scanned = date_of(source, "PatientBirthDate"), date_of(source, "StudyDate")
    patient = {"ID": header_text(source, "PatientID"), "Born": born, "Sex": sex_of(source)}
    study = {"Study": scanned, "Accession": header_text(source, "AccessionNumber")}
    return {
        "title": codes.REPORT.meaning,
        "issue": f"Version {result.version}, {result.created_at:%Y-%m-%d %H:%M}",
        "name": name or "No name given",
        "language": _han_language(name, source),
        "details": [[label, _one_line(str(value))] for label, value in (patient | study).items() if value],
        "images": _one_line(wording.source(result.source)) if result.source else "",
        "generated": wording.GENERATED if result.source and result.source.generated else "",
        "headline": narrative.headline(result),
        "settled": advice is not None and advice.choice in (Choice.AR, Choice.NAR),
        "explanation": narrative.explanation(result),
        "evidence": f"Evidence: {wording.evidence(advice.evidence)}" if advice else "",
        "disclaimer": DISCLAIMER,
        "software": f"hepacs {result.software_version or software_version()}",
    }


def _name(source: Dataset) -> str:
    """Each spelling that the header has, with the family name first as in DICOM."""
    spellings = []
    for group in PersonName(header_text(source, "PatientName"), validation_mode=config.IGNORE).components:
        family, *given = (_one_line(part) for part in group.split("^"))
        rest = " ".join(filter(None, given))
        # The comma is for alphabets in which the family name usually comes last.
        spellings.append((", " if family < "\u0590" else " ").join(filter(None, [family, rest])))
    return "  ·  ".join(filter(None, spellings))


def _han_language(name: str, source: Dataset) -> str:
    """Chinese, Japanese and Korean draw some of the same characters differently."""
    character_set = string(source, "SpecificCharacterSet")
    if re.search("[\u3040-\u30ff\uff66-\uff9f]", name) or re.search(r"IR (87|159|13)\b", character_set):
        return "ja"
    return "ko" if re.search("[\uac00-\ud7af]", name) or "IR 149" in character_set else "zh"


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200]


def _caption(picture: Picture, stack: Stack) -> str:
    """With the number under which a viewer shows that image."""
    if picture.slice_index is None:
        return picture.caption
    frame = stack.frames[picture.slice_index]
    if frame.frame_number:
        return f"{picture.caption}, frame {frame.frame_number}"
    number = frame.string("InstanceNumber")
    return f"{picture.caption}, image {number}" if number else picture.caption


def _series(verdict: SeriesVerdict) -> str:
    name = _one_line(verdict.description) or "Unnamed series"
    return f"{name} ({verdict.part}): {verdict.reason}" if verdict.part else f"{name}: {verdict.reason}"


def _lesion(lesion: Lesion, result: Result) -> dict[str, Any]:
    return {
        "name": wording.lesion_name(lesion, result.hcc_recorded),
        "colour": colour_of(lesion),
        "note": wording.lesion_note(lesion),
        "axis": rounding.length(lesion.long_axis_mm),
        "volume": rounding.volume(lesion.volume_ml),
    }


def _survival(estimate: SurvivalEstimate) -> dict[str, Any]:
    return {
        "label": wording.survival_label(estimate),
        "figure": rounding.percent(estimate.probability),
        "interval": rounding.interval(estimate.lower, estimate.upper),
        "point": rounding.rounded_percent(estimate.probability),
        "ends": rounding.rounded_interval(estimate.lower, estimate.upper),
        "evidence": estimate.evidence.value,
    }


def _as_svg(picture: Picture) -> str:
    """Typst takes only text from memory, and an SVG is text that can hold a JPEG."""
    jpeg = io.BytesIO()
    picture.image.save(jpeg, "JPEG", quality=90, subsampling=0)
    size = f'width="{SIDE}" height="{SIDE}"'
    image = f'<image {size} href="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{image}</svg>'
