"""What `hepacs train automl` and `hepacs evaluate automl` do."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hepacs.bundle import Bundle
from hepacs.durable import write_durably
from hepacs.errors import InputError, NeedsReview
from hepacs.tables import read_table
from hepacs.terminal import print_table, printable
from hepacs_export.automl import reporting
from hepacs_export.automl.labelled import Labelled, Wishes
from hepacs_export.automl.search import draft, search
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.families.options import progress
from hepacs_export.families.recipe import gain_sentence, require_events
from hepacs_export.outcomes.bundling import Measured, site_provenance, write_card
from hepacs_export.outcomes.cohort import CohortInfo
from hepacs_workers.prediction.any_table import AnyTableModel, find_columns, word_of, words_in

_LIMITS = (
    "Its probabilities hold only where the classes are as common as in its table.",
    "An empty cell among numbers is given their mean, and is marked as empty if training saw enough of them.",
    "The manifest holds quantiles and common words of each column, and an SVM holds scaled rows. "
    "Treat the bundle as patient data.",
)


def train_table(path: Path, wishes: Wishes, out: Path, folds: int, progress_file: Path | None) -> None:
    data = Labelled.of(read_table(path), wishes)
    print(printable(f"Learning whether {data.label} is {data.positive}, against {data.negative}."))
    for heading, reason in data.left_out.items():
        print(printable(f"Left out: {heading}, as {reason}."))
    found = search(data, folds, partial(_noting, progress_file))
    provenance = site_provenance(CohortInfo(generated=False), len(set(data.people[~data.untouched])), _LIMITS)
    report = Report(f"Whether {data.label} is {data.positive}")
    report.heading("Untouched rows")
    reporting.describe_rows(found, report)
    with tempfile.TemporaryDirectory() as folder:
        model = AnyTableModel(draft(found, provenance, Path(folder)))
        untouched = [own[data.untouched] for own in data.cells]
        figures = reporting.measure(model, untouched, data.yes[data.untouched], report)
    reporting.describe_search(found, report)
    out.mkdir(parents=True, exist_ok=True)
    report.write(out / "report.html")
    print_table(figures.header, figures.rows)
    print(printable(gain_sentence(figures)))
    if not figures.beats_chance:
        raise NeedsReview(
            f"No model was written, as none was shown to be better than chance. See {out / 'report.html'}."
        )
    (written := out / model.bundle.manifest.name).mkdir()
    manifest = draft(found, provenance, written).manifest.model_copy(
        update={"performance": figures.for_manifest}
    )
    method = f"On {data.untouched.sum()} rows that had no part in any choice or fit. {gain_sentence(figures)}"
    write_card(written, manifest, provenance, Measured({}, method, figures.header, figures.rows))
    print(f"Wrote {Bundle.seal(written, manifest).label} ({provenance.evidence})")
    print(f"Read {out / 'report.html'}, then: hepacs predict TABLE --model {out}")


def evaluate_table(bundle: Bundle, path: Path, report: Report) -> None:
    model, table = AnyTableModel(bundle), read_table(path)
    settings, cells = model.settings, model.read(table)
    (column,) = find_columns(table, [settings.label])
    words = words_in(table, column)
    for row, word in zip(table.rows, words, strict=True):
        if word not in ("", word_of(settings.positive), word_of(settings.negative)):
            raise InputError(
                f"{table.place(row, column)}: it is neither {settings.positive} nor {settings.negative}."
            )
    yes = words[words != ""] == word_of(settings.positive)
    require_events(Labels.certain(yes), f"{settings.label} {settings.positive}", "", least=2)
    report.heading(bundle.label)
    report.paragraph("This is a test only if training saw none of these people.")
    report.paragraph(
        gain_sentence(reporting.measure(model, [own[words != ""] for own in cells], yes, report))
    )


def _noting(file: Path | None, steps: Iterable[Any], total: int) -> Iterator[Any]:
    for done, step in enumerate(progress(steps, total)):
        if file:
            write_durably(file, json.dumps(done / total).encode())
        yield step
