"""TotalSegmentator's liver models: which there are, how it runs them, and where they are published.

None of its code is installed or run, so it sends no usage statistics. The facts are those of release 2.18.
"""

import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx

from hepacs.domain.errors import HepacsError, InputError
from hepacs.domain.result import Modality
from hepacs.models.bundle import SegmenterRole, TrainingData
from hepacs_export.nnunet.bundling import ImportOptions
from hepacs_export.nnunet.folder import CHECKPOINTS, DATASET, PLANS, TrainedModel

RELEASES = "https://github.com/wasserth/TotalSegmentator/releases/download"
MAX_BYTES = 4 * 2**30
"""Of one model's archive, and of what is unpacked from it."""
_CROP_MARGIN_MM = 20
"""It widens the liver's box by this for every task, whatever the task's own `crop_addon` says."""
_CITATION = "Wasserthal J et al., Radiol Artif Intell 2023, doi:10.1148/ryai.230024"
_OUTPUT_NAMES = {
    SegmenterRole.LESIONS: ["lesion"],
    SegmenterRole.SEGMENTS: [f"segment {number}" for number in range(1, 9)],
    SegmenterRole.VEINS: ["liver vessels"],
}


@dataclass(frozen=True)
class PublishedModel:
    task: str
    role: SegmenterRole
    modality: Modality
    dataset: str
    trainer: str
    configuration: str = "3d_fullres"
    release: str = "v2.5.0-weights"

    @property
    def options(self) -> ImportOptions:
        """It runs each on the liver's box, turned to RAS, with one fold and no mirroring."""
        licence = "Apache-2.0, as TotalSegmentator's tasks that need no licence key"
        return ImportOptions(
            name=f"totalsegmentator-{self.task.replace('_', '-')}",
            role=self.role,
            modality=self.modality,
            orientation="RAS",
            mirroring=False,
            crop_margin_mm=_CROP_MARGIN_MM,
            output_names=_OUTPUT_NAMES[self.role],
            source=TrainingData(
                name=f"TotalSegmentator, {self.dataset}", citation=_CITATION, licence=licence
            ),
        )


MODELS = (
    PublishedModel(
        "liver_lesions",
        SegmenterRole.LESIONS,
        "CT",
        "Dataset591_ct_liver_lesions_842subj",
        "nnUNetTrainer",
        "3d_fullres_high",
    ),
    PublishedModel(
        "liver_lesions_mr",
        SegmenterRole.LESIONS,
        "MR",
        "Dataset589_ct_mri_liver_lesions_750subj",
        "nnUNetTrainer_DASegOrd0",
    ),
    PublishedModel(
        "liver_segments",
        SegmenterRole.SEGMENTS,
        "CT",
        "Dataset570_ct_liver_segments",
        "nnUNetTrainerNoMirroring",
    ),
    PublishedModel(
        "liver_segments_mr",
        SegmenterRole.SEGMENTS,
        "MR",
        "Dataset576_mri_liver_segments_120subj",
        "nnUNetTrainer_DASegOrd0_NoMirroring",
    ),
    PublishedModel(
        "liver_vessels",
        SegmenterRole.VEINS,
        "CT",
        "Dataset008_HepaticVessel",
        "nnUNetTrainer",
        release="v2.4.0-weights",
    ),
)


def obtain(model: PublishedModel, source: str, scratch: Path) -> TrainedModel | None:
    """From a URL laid out like RELEASES, or from a folder that has the model's archive or its own folder.

    None if a folder has neither. Archives are fetched and unpacked into `scratch`.
    """
    archive: Path | None = scratch / f"{model.dataset}.zip"
    pattern = f"{model.dataset}/{model.trainer}__nnUNetPlans__{model.configuration}"
    if source.startswith(("https://", "http://")):
        _fetch(f"{source.rstrip('/')}/{model.release}/{model.dataset}.zip", scratch / f"{model.dataset}.zip")
    elif not Path(source).is_dir():
        raise InputError(f"{source} is neither a folder nor a URL.")
    elif folder := next(
        (each for each in Path(source).rglob(PurePosixPath(pattern).name) if each.match(pattern)), None
    ):
        return TrainedModel.open(folder, ["0"])
    else:
        archive = next(Path(source).rglob(f"{model.dataset}.zip"), None)
    return TrainedModel.open(_unpack(archive, pattern, scratch / model.dataset), ["0"]) if archive else None


def _fetch(url: str, target: Path) -> None:
    try:
        with (
            httpx.stream("GET", url, follow_redirects=True, timeout=60) as response,
            target.open("wb") as file,
        ):
            response.raise_for_status()
            for chunk in response.iter_bytes():
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise InputError(f"{url} is over the limit of {MAX_BYTES:,} bytes.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        raise HepacsError(
            f"{url} cannot be fetched ({cause}). Download the models elsewhere, and name their folder."
        ) from error


def _unpack(archive: Path, model_folder: str, target: Path) -> Path:
    """Only the three files that are needed, so no name from the archive reaches the disk."""
    (target / "fold_0").mkdir(parents=True)
    try:
        with zipfile.ZipFile(archive) as packed:
            for name in (PLANS, DATASET, f"fold_0/{CHECKPOINTS[0]}"):
                wanted = f"{PurePosixPath(model_folder).name}/{name}"
                member = next(
                    (each for each in packed.infolist() if PurePosixPath(each.filename).match(wanted)), None
                )
                if member is None:
                    raise InputError(f"{archive.name} has no {wanted}.")
                if member.file_size > MAX_BYTES:
                    raise InputError(f"{archive.name} unpacks to over the limit of {MAX_BYTES:,} bytes.")
                with packed.open(member) as content, (target / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{archive.name} is truncated or damaged. Download it again.") from error
    return target
