"""Finding the labelled scans in folders, and keeping each patient in one split."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from hepacs.domain.errors import InputError
from hepacs.tables import read_table
from hepacs_export.segmentation.cases import LabelledScan, Split
from hepacs_export.segmentation.dicom_folder import dicom_cases
from hepacs_export.segmentation.nifti_folder import DESCRIPTION, case_name, nifti_cases

SPLITS = "splits.csv"
_SPLIT_WORDS = {"train": Split.TRAIN, "training": Split.TRAIN, "val": Split.VAL, "validation": Split.VAL}
_SPLIT_WORDS |= {"test": Split.TEST, "testing": Split.TEST}


def find_cases(folders: list[Path], splits: Path | None = None) -> list[LabelledScan]:
    """The cases of all `folders`, split as `splits` or a folder's own splits.csv says, or else by patient."""
    cases = []
    for folder in folders:
        described = sorted(folder.glob(DESCRIPTION)) or sorted(folder.glob(f"*/{DESCRIPTION}"))
        found = [case for path in described for case in nifti_cases(path.parent)] or dicom_cases(folder)
        if not found:
            raise InputError(
                f"{folder} holds no labelled scans: neither {DESCRIPTION} with imagesTr and labelsTr,"
                " nor DICOM series with a SEG that a person made."
            )
        # A table beside the folder counts too, lest its test patients be trained on.
        nearby = (path for path in (folder / SPLITS, folder.resolve().parent / SPLITS) if path.exists())
        table = splits or next(nearby, None)
        cases += _as_listed(found, table) if table else [_by_chance(case) for case in found]
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two cases are called {name}. Give each folder once, and each case its own name.")
    split_of: dict[str, LabelledScan] = {}
    for case in cases:
        other = split_of.setdefault(case.patient, case)
        if other.split is not case.split:
            raise InputError(
                f"{other.name} and {case.name} are one patient's, but in {other.split} and in {case.split}."
            )
    return cases


def _by_chance(case: LabelledScan) -> LabelledScan:
    """70, 15 and 15%. A hash, so that nobody changes sides when more patients are added."""
    draw = int.from_bytes(hashlib.sha256(case.patient.encode()).digest()[:4]) % 100
    return replace(case, split=Split.TRAIN if draw < 70 else Split.VAL if draw < 85 else Split.TEST)


def _as_listed(cases: list[LabelledScan], path: Path) -> list[LabelledScan]:
    """A row names a case, or else a patient and so all their cases."""
    table = read_table(path, _column)
    columns = {_column(heading): number for number, heading in enumerate(table.headings)}
    if "split" not in columns or not {"case", "patient"} & set(columns):
        raise InputError(f"{table.name} needs a column named split, and one named case or patient.")
    listed: dict[str, tuple[str, Split]] = {}
    for row in table.rows:
        name, patient, word = (
            row.cells[columns[column]] if column in columns else "" for column in ("case", "patient", "split")
        )
        if word.lower() not in _SPLIT_WORDS:
            raise InputError(f"{table.place(row, columns['split'])}: write train, val or test, not {word!r}.")
        entry = (patient, _SPLIT_WORDS[word.lower()])
        if listed.setdefault((case_name(name) or patient).casefold(), entry) != entry:
            raise InputError(f"{table.place(row)} contradicts an earlier row.")
    assigned = []
    for case in cases:
        found = listed.get(case.name.casefold()) or listed.get(case.patient.casefold())
        if found is None:
            raise InputError(f"{table.name} does not list the case {case.name}.")
        assigned.append(replace(case, patient=(found[0] or case.patient).casefold(), split=found[1]))
    return assigned


def _column(heading: str) -> str | None:
    word = re.sub(r"[^a-z]|id$", "", heading.lower())
    return word if word in ("case", "patient", "split") else None
