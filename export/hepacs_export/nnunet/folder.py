"""Reading the folder of a model that nnU-Net v2 trained: its plans, its labels and its checkpoints."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hepacs.domain.errors import InputError

PLANS, DATASET = "plans.json", "dataset.json"
CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_best.pth")


@dataclass(frozen=True)
class FoldCheckpoint:
    weights: dict[str, NDArray[np.float32]]
    configuration: str
    mirror_axes: tuple[int, ...]


@dataclass(frozen=True)
class TrainedModel:
    folder: Path
    plans: dict[str, Any]
    dataset: dict[str, Any]
    checkpoints: dict[str, Path]
    """By the fold's name."""

    @classmethod
    def open(cls, folder: Path, folds: Sequence[str] = ()) -> "TrainedModel":
        """`folder` holds plans.json and the folds, or has one such folder beneath it."""
        found = [folder] if (folder / PLANS).exists() else sorted(path.parent for path in folder.rglob(PLANS))
        if not found:
            raise InputError(f"{folder} is not an nnU-Net v2 model: there is no {PLANS} in it.")
        if len(found) > 1:
            raise InputError(f"{folder} holds several models. Name one: {', '.join(map(str, found))}.")
        plans, dataset = (_read_json(found[0] / name) for name in (PLANS, DATASET))
        return cls(found[0], plans, dataset, _checkpoints(found[0], folds))

    def configuration(self, name: str) -> dict[str, Any]:
        """With all that it inherits."""
        configurations, names = self.plans["configurations"], [name]
        while (parent := configurations[names[-1]].get("inherits_from")) and parent not in names:
            names.append(parent)
        return {key: value for each in reversed(names) for key, value in configurations[each].items()}

    @property
    def has_regions(self) -> bool:
        return any(isinstance(value, list) and len(value) > 1 for value in self.dataset["labels"].values())

    def outputs(self) -> list[str]:
        """The names of the network's outputs in their order, without the background."""
        labels = self.dataset["labels"]
        names = [name for name, value in labels.items() if name != "ignore" and np.array(value, int).any()]
        return (
            names if self.has_regions else sorted(names, key=lambda name: np.array(labels[name], int).max())
        )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _checkpoints(folder: Path, folds: Sequence[str]) -> dict[str, Path]:
    """As nnU-Net chooses: the numbered folds, and the one trained on all cases only if there is no other."""
    for name in CHECKPOINTS:
        present = {
            path.parent.name.removeprefix("fold_"): path for path in sorted(folder.glob(f"fold_*/{name}"))
        }
        if present and present.keys() >= set(folds):
            return {fold: present[fold] for fold in folds or sorted(present.keys() - {"all"}) or present}
    which = f"fold {' and '.join(folds)}" if folds else "any fold"
    raise InputError(f"{folder} has no {CHECKPOINTS[0]} for {which}.")


def read_checkpoint(path: Path) -> FoldCheckpoint:
    """Takes only tensors and plain values from the file. A pickle could otherwise run any code."""
    # The training log holds NumPy's numbers, which NumPy 1 and 2 pickle under different names.
    scalar, array = np.float32(0).__reduce__()[0], np.empty(0).__reduce__()[0]
    allowed = [np.dtype, np.ndarray, *(type(np.dtype(code)) for code in "?bBhHiIlLqQefd")] + [
        (function, f"numpy.{core}.multiarray.{name}")
        for function, name in ((scalar, "scalar"), (array, "_reconstruct"))
        for core in ("core", "_core")
    ]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
        return FoldCheckpoint(
            {name: tensor.float().numpy() for name, tensor in content["network_weights"].items()},
            content["init_args"]["configuration"],
            tuple(content.get("inference_allowed_mirroring_axes") or ()),
        )
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or holds objects that are not safe to load.") from error
    except (RuntimeError, EOFError, OSError, KeyError, TypeError) as error:
        raise InputError(f"{path} is truncated, or is not a checkpoint of nnU-Net v2.") from error
