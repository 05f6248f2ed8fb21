"""Join scans, clinical data and outcomes into the table that `hepacs train resection` reads."""

import getpass
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hepacs.errors import InputError
from hepacs.logs import silence_libraries
from hepacs.options import ConfigOption, JsonOption
from hepacs.result import Modality
from hepacs.settings import Settings, load_settings
from hepacs.terminal import print_json, print_table
from hepacs_export.cohorts.options import WITHIN_DAYS, WithinOption, progress

if TYPE_CHECKING:
    from hepacs_export.cohorts.building import Built, Wanted

app = typer.Typer()


@app.command()
def build(
    out: Annotated[
        Path, typer.Option(dir_okay=False, metavar="FILE.csv", help="A new file. FILE.json goes beside it.")
    ],
    scans: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="A folder of DICOM. Default: the job database."),
    ] = None,
    clinical: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="TABLE", help="For a folder: data and outcomes."),
    ] = None,
    masks: Annotated[bool, typer.Option("--masks", help="People drew the masks in the folder.")] = False,
    arterial_only: Annotated[
        bool, typer.Option("--arterial-only", help="The folder holds only arterial series.")
    ] = False,
    sequences: Annotated[
        bool,
        typer.Option("--sequences", help="For `train nomogram`: features of every sequence, on two masks."),
    ] = False,
    modality: Annotated[Modality | None, typer.Option(help="Default: the commonest.")] = None,
    contrast: Annotated[
        Literal["extracellular", "hepatobiliary"] | None, typer.Option(help="For MR. Default: the commonest.")
    ] = None,
    within_days: WithinOption = WITHIN_DAYS,
    who: Annotated[bool, typer.Option("--who", help="List each patient left out. This names them.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Join scans, clinical data and outcomes into the table that `hepacs train resection` reads.

    Each patient has one row, from the last scan before the operation, with no identifier and no date.

    Example: hepacs cohort build past_scans --clinical outcomes.xlsx --out cohort.csv
    """
    if bool(scans) != bool(clinical) or (not scans and (masks or arterial_only or sequences)):
        raise InputError(
            "Give a folder of scans with --clinical, or none of --clinical, --masks, --arterial-only and "
            "--sequences. A table gets into the job database by `hepacs clinical import`."
        )
    if out.suffix.lower() != ".csv":
        raise InputError("--out names a file that ends in .csv.")
    if taken := next(filter(Path.exists, (out, out.with_suffix(".json"))), None):
        raise InputError(f"{taken} exists, and is not overwritten. Give --out a new name.")
    from hepacs_export.cohorts.building import Wanted
    from hepacs_export.outcomes.cohort import write_cohort

    settings, wanted = load_settings(config), Wanted(within_days, modality, contrast, sequences)
    out.parent.mkdir(parents=True, exist_ok=True)
    if scans and clinical:
        built = _from_folder(scans, clinical, masks, arterial_only, wanted, settings)
    else:
        built = _from_database(wanted, settings)
    if built.cohort:
        write_cohort(built.cohort, out)
    (print_json if as_json else _print)(_summary(built, who))
    if not built.cohort:
        raise InputError(f"No patient is left, so nothing was written.{'' if who else ' See --who.'}")
    if not as_json:
        print(f"\nNext: hepacs train {'nomogram' if sequences else 'resection'} {out} --out trained")


def _from_folder(
    folder: Path, table: Path, masks: bool, arterial_only: bool, wanted: "Wanted", settings: Settings
) -> "Built":
    from hepacs.clinical import selection
    from hepacs.clinical.table import read_clinical_table
    from hepacs_export.cohorts.building import build_cohort
    from hepacs_export.cohorts.folder import FolderArchive, find_studies
    from hepacs_workers.dicom.instances import files_in
    from hepacs_workers.tools import SequenceTools, Tools

    silence_libraries()
    # It would warn of each patient's unused values, which the summary counts.
    selection.logger.setLevel(logging.ERROR)
    rows = read_clinical_table(table)
    files = [path for path in files_in(folder) if not (path.name == table.name and path.samefile(table))]
    studies = find_studies(progress("Reading headers", files), masks)
    tools = (SequenceTools if wanted.every_resection else Tools)(settings)
    archive = FolderArchive(studies, rows, tools, arterial_only)
    return build_cohort(archive, wanted, partial(progress, "Analysing"))


def _from_database(wanted: "Wanted", settings: Settings) -> "Built":
    from hepacs.store import audit
    from hepacs_export.cohorts.building import build_cohort
    from hepacs_export.cohorts.stored import StoredArchive, existing_database

    database = existing_database(settings)
    with database.read() as session:
        built = build_cohort(StoredArchive(session, settings), wanted, partial(progress, "Joining"))
    with database.write() as session:
        count = len(built.cohort.patients) if built.cohort else 0
        audit.record(
            session, f"{getpass.getuser()} (command line)", "build cohort", detail=f"{count} patients"
        )
    return built


def _summary(built: "Built", who: bool) -> dict[str, Any]:
    outcomes = [patient.outcome for patient in built.cohort.patients] if built.cohort else []
    summary: dict[str, Any] = {"patients": len(outcomes)}
    if built.cohort:
        summary |= built.cohort.info.model_dump(include={"generated", "modality", "contrast"})
        summary["operations"] = {
            name: sum(each.operation == name for each in outcomes) for name in ("AR", "NAR")
        }
        followed = {
            "OS": [each.overall for each in outcomes],
            "RFS": [each.recurrence_free for each in outcomes],
        }
        summary["follow_up"] = {
            name: {
                "patients": len(known := list(filter(None, times))),
                "events": sum(event for _, event in known),
            }
            for name, times in followed.items()
        }
        summary |= {"masks": built.masks, "unused": built.unused}
    summary["left_out"] = built.omissions.counts
    if who:
        summary["who"] = [
            dict(zip(("where", "reason", "detail"), each, strict=True)) for each in built.omissions.patients
        ]
    return summary


def _print(summary: dict[str, Any]) -> None:
    def counted(name: str) -> str:
        return ", ".join(f"{what} {count}" for what, count in summary[name].items())

    if summary["patients"]:
        kind = (
            f"{'generated ' * summary['generated']}{summary['modality']} with {summary['contrast']} contrast"
        )
        print(f"Patients: {summary['patients']}, on {kind}")
        print(f"Operations: {counted('operations')}")
        for name, known in summary["follow_up"].items():
            print(f"Followed for {name}: {known['patients']}, with {known['events']} events")
        print(f"Masks by: {counted('masks')}")
        if summary["unused"]:
            print(f"Recorded, but not from the time of the scan: {counted('unused')}")
    print(f"Left out: {sum(summary['left_out'].values())}")
    for reason, count in summary["left_out"].items():
        print(f"{count:6}  {reason}")
    if summary.get("who"):
        print()
        print_table(("Where", "Reason", "Detail"), [list(each.values()) for each in summary["who"]])
