"""The report of a site's training."""

from pathlib import Path

from hepacs_export.evaluation import plots
from hepacs_export.evaluation.discrimination import Comparison, delong_test
from hepacs_export.evaluation.report import Report, p_text
from hepacs_export.tabular.bundling import refuse
from hepacs_export.tabular.dataset import Dataset
from hepacs_export.tabular.resection import input_report
from hepacs_export.tabular.resection.bundling import head_title
from hepacs_export.tabular.resection.site_training import HEADS, RADIOMICS, SiteTraining, auc_of
from hepacs_export.tabular.resection.validation import Predictions


def write_report(training: SiteTraining, path: Path) -> None:
    study, trained = training.study, training.trained
    report = Report("Resection models: training report")
    if study.cohort.info.generated:
        report.warning(
            "This cohort is generated: no figure is an accuracy, and its models are refused for patients."
        )
    _summary(report, training)
    input_report.describe_cohort(report, study.data, "Cohort")
    if study.left_out:
        report.table(("Left out", "Patients"), study.left_out.most_common())
    input_report.describe_unused(report, study.unused_columns)
    input_report.describe_screening(report, study.data)
    if RADIOMICS in study.variants:
        input_report.describe_radiomics(report, study.data, trained.ensembles[RADIOMICS.name])

    report.heading("Cross-validation")
    report.paragraph(
        f"Each patient is predicted by models that never saw them, in {training.folds} folds. Scaling, "
        "screening, LASSO, SMOTE, the grid search and calibration are all repeated within each fold. "
        "Patients lost before a horizon count through censoring weights. For OS and RFS, the probability "
        "shown is that of the event."
    )
    _performance(report, study.data, trained.held_out)
    _comparisons(report, training)
    if study.external:
        input_report.describe_cohort(report, study.external, "External cohort")
        report.heading("External validation")
        report.paragraph(
            "The final models, unchanged. A value that this cohort lacks is given its training mean."
        )
        _performance(report, study.external, training.external)
    _members(report, training)
    report.write(path)


def _summary(report: Report, training: SiteTraining) -> None:
    data, held_out = training.study.data, training.trained.held_out
    report.heading("Summary")
    rows = [
        (
            head_title(head),
            "{} / {}".format(*data.labels(head).counts),
            *(auc_of(data, head, p) for p in held_out.values()),
        )
        for head in HEADS
    ]
    caption = "Cross-validated AUC with its 95% interval, for each kind of input; 0.5 is chance."
    report.table(("Output", "AR / NAR, or event / none", *held_out), rows, caption)
    if training.bundles:
        names = ", ".join(bundle.manifest.name for bundle in training.bundles)
        version = training.bundles[0].manifest.version
        report.paragraph(f"Written as version {version}, and equal to scikit-learn within 1e-5: {names}.")
    for name in training.refused:
        refuse(name, "chance", report)


def _performance(report: Report, data: Dataset, predictions: dict[str, Predictions]) -> None:
    """The first variant is the one that a worker prefers."""
    first, *others = predictions
    heads = [head for head in HEADS if min(data.labels(head).counts) >= 2]
    if too_few := [head_title(head) for head in HEADS if head not in heads]:
        report.warning(f"Too few patients of one class to measure: {', '.join(too_few)}.")
    if not heads:
        return
    titles = [head_title(head) for head in heads]
    (roc, roc_panels), (fit, fit_panels), (use, use_panels) = (plots.panels(titles) for _ in range(3))
    for index, head in enumerate(heads):
        labels, probability = data.labels(head), predictions[first][head][:, 0]
        plots.draw_roc(
            roc_panels[index], labels, {name: each[head][:, 0] for name, each in predictions.items()}
        )
        plots.draw_calibration(fit_panels[index], labels, probability)
        plots.draw_decision_curve(use_panels[index], labels, probability)
    report.figure(roc, "ROC curves, each with its AUC and 95% interval.")
    if others:
        rows = []
        for head in heads:
            tests = [_test(data, head, predictions[first], predictions[other]) for other in others]
            rows.append((head_title(head), *(f"{t.difference:+.2f}; {p_text(t.p_value)}" for t in tests)))
        report.table(
            ("Output", *(f"Over {other}" for other in others)),
            rows,
            f"Gain in AUC of {first}, by DeLong's test.",
        )
    report.figure(
        fit, f"Calibration of {first}: groups of patients by predicted probability, with 95% intervals."
    )
    report.figure(use, f"Decision curves of {first}: a model helps where it lies above both other lines.")


def _comparisons(report: Report, training: SiteTraining) -> None:
    data, trained = training.study.data, training.trained
    if trained.comparators:
        report.heading("Other models")
    for variant, rivals in trained.comparators.items():
        ours, rows = trained.held_out[variant], []
        for head in HEADS:
            cells = [
                f"{auc_of(data, head, rival)}; {p_text(_test(data, head, ours, rival).p_value)}"
                for rival in rivals.values()
            ]
            rows.append((head_title(head), auc_of(data, head, ours), *cells))
        caption = f"AUC with {variant} inputs, and DeLong's test against the ensemble (uncorrected)."
        report.table(("Output", "Ensemble", *rivals), rows, caption)


def _members(report: Report, training: SiteTraining) -> None:
    report.heading("Final models")
    for variant, ensembles in training.trained.ensembles.items():
        rows = [
            (head_title(head), each.members_text, ", ".join(each.input_names))
            for head, each in ensembles.items()
        ]
        report.table(("Output", "Members, as the grid search chose them", "Inputs"), rows, variant)


def _test(data: Dataset, head: str, first: Predictions, second: Predictions) -> Comparison:
    return delong_test(data.labels(head), first[head][:, 0], second[head][:, 0])
