"""What `hepacs train automl` and `hepacs evaluate automl` do."""

from pathlib import Path

from hepacs.cli.terminal import printable
from hepacs.domain.errors import InputError
from hepacs.tables import Table
from hepacs_export.cohorts.table import CohortInfo
from hepacs_export.evaluation.report import Report
from hepacs_export.evaluation.survival import Labels
from hepacs_export.options import REPORT, bundles_named, conclude_training, publish
from hepacs_export.tabular.automl import reporting
from hepacs_export.tabular.automl.labelled import Labelled, Wishes, people_in
from hepacs_export.tabular.automl.search import draft_of_winner, search
from hepacs_export.tabular.bundling import Provenance
from hepacs_export.tabular.figures import require_events
from hepacs_workers.stages.predict.any_table import (
    FAMILY,
    AnyTableModel,
    find_columns,
    read_any_table,
    word_of,
    words_in,
)

_LIMITS = (
    "Its probabilities hold only where the classes are as common as in its table.",
    "An empty cell among numbers is given their mean, and is marked as empty if training saw enough of them.",
    "The manifest holds quantiles and common words of each column, and an SVM holds scaled rows. "
    "Treat the bundle as patient data.",
)


def train_table(path: Path, wishes: Wishes, out: Path, folds: int, progress_file: Path | None) -> None:
    data = Labelled.of(read_any_table(path), wishes)
    print(printable(f"Learning whether {data.label} is {data.positive}, against {data.negative}."))
    for heading, reason in data.left_out.items():
        print(printable(f"Left out: {heading}, as {reason}."))
    found = search(data, folds, progress_file)
    people = len(set(data.people[~data.untouched]))
    draft = draft_of_winner(found, Provenance.site(CohortInfo(generated=False), people, _LIMITS))
    report = Report(f"Whether {data.label} is {data.positive}")
    report.heading("Untouched rows")
    reporting.describe_rows(found, report)
    with draft.on_trial() as bundle:
        untouched = [own[data.untouched] for own in data.cells]
        figures = reporting.measure(AnyTableModel(bundle), untouched, data.labels[data.untouched], report)
    reporting.describe_search(found, report)
    method = f"On {data.untouched.sum()} rows that had no part in any choice or fit."
    bundles = draft.write_if_better(out, figures, method, report)
    report.write(out / REPORT)
    conclude_training(bundles, out, f"hepacs predict TABLE --model {out}")


def evaluate_bundles(model: str, path: Path, out: Path | None, config: Path | None) -> None:
    bundles, table = bundles_named(model, FAMILY, config), read_any_table(path)
    report = Report(f"The {FAMILY} family on {path.name}")
    for bundle in bundles:
        _evaluate(AnyTableModel(bundle), table, report)
    publish(report, out)


def _evaluate(model: AnyTableModel, table: Table, report: Report) -> None:
    settings, cells = model.settings, model.read(table)
    (column,) = find_columns(table, [settings.label])
    words = words_in(table, column)
    for row, word in zip(table.rows, words, strict=True):
        if word not in ("", word_of(settings.positive), word_of(settings.negative)):
            raise InputError(
                f"{table.place(row, column)}: it is neither {settings.positive} nor {settings.negative}."
            )
    rows = words != ""
    labels = Labels.certain(words[rows] == word_of(settings.positive), people_in(table, column, rows))
    require_events(labels, f"{settings.label} {settings.positive}", "", least=2)
    report.heading(model.bundle.label)
    report.paragraph("This is a test only if training saw none of these people.")
    report.paragraph(reporting.measure(model, [own[rows] for own in cells], labels, report).gain_sentence)
