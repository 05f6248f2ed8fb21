"""Writing a segmenter's evaluation for people and for programs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hepacs_export.evaluation.report import Report
from hepacs_export.segmentation.evaluation import Figure, ScanScore
from hepacs_export.segmentation.metrics import MATCHING_SHARE, SURFACE_TOLERANCE_MM, Agreement

Summary = dict[str, dict[str, Figure]]

_FEW_PATIENTS = 20
_OVERLAYS = 6


def summary_as_json(summary: Summary) -> dict[str, Any]:
    return {
        modality: {name: figure.as_json() for name, figure in figures.items()}
        for modality, figures in summary.items()
    }


def print_main_figures(summary: Summary) -> None:
    for modality, figures in summary.items():
        for name in ("liver Dice", "tumour Dice", "lesions found, over 2 cm", "false lesions a scan"):
            if name in figures:
                print(f"{modality} {name}: {figures[name]:.3f}, patients: {figures[name].patients}")


def write_report(label: str, split: str, scores: list[ScanScore], summary: Summary, folder: Path) -> None:
    """report.html and evaluation.json. Patients are numbered, so neither holds a patient's ID."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = {
        patient: number for number, patient in enumerate(dict.fromkeys(s.case.patient for s in scores), 1)
    }
    scans = [
        {
            "case": scan.case.name,
            "patient": numbers[scan.case.patient],
            "modality": scan.modality,
            "liver": scan.liver and asdict(scan.liver),
            "tumour": scan.tumour and asdict(scan.tumour),
            "tumour_dice_reversed": scan.reversed_dice,
            "lesions": [asdict(lesion) for lesion in scan.lesions],
            "false_lesions": scan.false_lesions,
            "false_tumour_ml": scan.false_ml,
            "confidence": scan.confidence,
            "concerns": [concern.kind for concern in scan.concerns],
        }
        for scan in scores
    ]
    results = {"model": label, "split": split, "summary": summary_as_json(summary), "scans": scans}
    (folder / "evaluation.json").write_text(json.dumps(results, indent=1), encoding="utf-8")

    report = Report(f"Evaluation of {label}")
    report.paragraph(f"{len(scores)} scans of {len(numbers)} patients, from the split “{split}”.")
    if any(scan.case.generated for scan in scores):
        report.warning("Some of these scans are generated. The figures say nothing about patients.")
    if len(numbers) < _FEW_PATIENTS:
        report.warning("With so few patients, even the intervals are too narrow.")
    _add_summary(report, summary)
    ranked = sorted(scores, key=lambda scan: scan.worst_dice)
    _add_scans(report, ranked, numbers)
    report.heading("The worst scans")
    report.paragraph("Left to right: the slice, the reference, the model. Liver is blue and tumour orange.")
    for scan in ranked[:_OVERLAYS]:
        report.picture(scan.overlay, f"{scan.case.name}: the slice with the most error.")
    report.write(folder / "report.html")


def _add_summary(report: Report, summary: Summary) -> None:
    for modality, figures in summary.items():
        report.heading(f"Figures on {modality}")
        rows = [
            (name, f"{figure:.{1 if '[' in name else 3}f}", figure.patients)
            for name, figure in figures.items()
        ]
        report.table(["Measure", "Value (95% interval)", "Patients"], rows)
    report.heading("How to read them")
    report.paragraph(
        "Measures are in 3D, on the scan's own grid. The liver includes its tumours. Tumour measures cover"
        " the scans that have one, and HD95 those in which the model also drew one. Surface Dice allows"
        f" {SURFACE_TOLERANCE_MM:g} mm. The intervals come from resampling patients."
    )
    report.paragraph(
        f"A lesion is found when lesions that are not doubtful cover {MATCHING_SHARE:.0%} of it, and is false"
        " when the reference covers less than that. Its size is the diameter of a ball of its volume."
    )
    report.paragraph(
        "The two-class figures are means of background and tumour over slices that hold tumour, as papers"
        " often report. They are far higher than the tumour's own. “Contrast reversed” mirrors each tumour's"
        " values about the liver's; training does the same, so it does not stand in for real bright tumours."
    )


def _add_scans(report: Report, ranked: list[ScanScore], numbers: dict[str, int]) -> None:
    def measures(agreement: Agreement | None) -> list[float | None]:
        if agreement is None:
            return [None] * 4
        return [agreement.dice, agreement.surface_dice, agreement.hd95_mm, agreement.volume_error_percent]

    report.heading("Each scan")
    columns = ["Case", "Patient", "Dice", "Surface Dice", "HD95 [mm]", "Volume error [%]"]
    rows = [[scan.case.name, numbers[scan.case.patient], *measures(scan.liver)] for scan in ranked]
    report.table(columns, rows, "Liver")
    rows = [
        [
            scan.case.name,
            numbers[scan.case.patient],
            *measures(scan.tumour),
            f"{sum(lesion.found for lesion in scan.lesions)} of {len(scan.lesions)}",
            scan.false_lesions,
        ]
        for scan in ranked
    ]
    report.table([*columns, "Lesions found", "False lesions"], rows, "Tumour")
    report.heading("Does it know when it is wrong?")
    rows = [
        [
            scan.case.name,
            scan.worst_dice,
            scan.confidence,
            " ".join(each.reason for each in scan.concerns) or None,
        ]
        for scan in ranked
    ]
    caption = (
        "Worst first, by the lower of the liver's and the tumour's Dice. The flags should be at the top."
    )
    report.table(["Case", "Lower Dice", "Confidence", "Sent to review because"], rows, caption)
