"""The outputs of a job's slow stages, each stored under a digest of its inputs."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_json

from hepacs.domain.identity import software_version
from hepacs.imaging.boxes import bounding_box, corner
from hepacs.imaging.dicom.instances import DicomInstance
from hepacs.imaging.dicom.stacks import Stack
from hepacs.models.bundle import Bundle
from hepacs.settings import Settings
from hepacs.store.file_names import STAGES_FOLDER
from hepacs.system.durable import make_folder, write_durably
from hepacs_workers.pipeline import Call, PipelineStage
from hepacs_workers.scan import packed, padded


class StageCache:
    def __init__(self, folder: Path, *, keeps_outlines: bool) -> None:
        """With `keeps_outlines`, what a segmenter gave holds even if another is now in use.

        New lab values must not change a mask that people have seen.
        """
        self._folder, self._keeps_outlines = folder, keeps_outlines

    @classmethod
    def of_job(cls, settings: Settings, job_id: int, *, keeps_outlines: bool) -> "StageCache":
        return cls(settings.job_dir(job_id) / STAGES_FOLDER, keeps_outlines=keeps_outlines)

    def has_lost_outlines(self) -> bool:
        """Whether the outlines must hold and are not here, as after an upgrade from release 0.2.0."""
        return self._keeps_outlines and not any(self._folder.glob("segment-*"))

    def get(self, stage: PipelineStage, call: Call) -> Any | None:
        if not (stage.is_cached and self._folder.exists() and (path := self._path(stage, call)).exists()):
            return None
        with np.load(path) as archive:

            def restore(item: dict[str, Any]) -> Any:
                return (
                    padded(archive[item["array"]], item["corner"], item["shape"]) if "array" in item else item
                )

            method, output = json.loads(archive["description.json"], object_hook=restore)
        if method != _method(call) and not (self._keeps_outlines and stage.queue == "gpu"):
            return None
        try:
            return _output_type(call.func).validate_python([output])[0]
        except ValidationError:  # Another release wrote it.
            return None

    def put(self, stage: PipelineStage, call: Call, output: Any) -> None:
        if not stage.is_cached:
            return
        arrays: dict[str, NDArray[np.generic]] = {}

        def name_of(array: NDArray[np.generic]) -> str:
            arrays[name := str(len(arrays))] = array
            return name

        description = to_json([_method(call), _plain(output, name_of)])
        make_folder(self._folder)
        write_durably(self._path(stage, call), packed(description, arrays))

    def _path(self, stage: PipelineStage, call: Call) -> Path:
        return self._folder / f"{stage.name}-{_digest(call.args)}.npz"


def _method(call: Call) -> str:
    return _digest([software_version(), call.keywords])


def _digest(value: Any) -> str:
    plain = _plain(value, lambda array: hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
    return hashlib.sha256(to_json(plain)).hexdigest()


def _plain(value: Any, name_of: Callable[[NDArray[np.generic]], str]) -> Any:
    """For JSON. Images and bundles go by their names, as a received file or a version never changes."""
    match value:
        case DicomInstance():
            return value.path.name
        case Stack():
            return [(frame.instance.path.name, frame.frame_number) for frame in value.frames]
        case Bundle():
            return value.label
        case np.ndarray():
            box = bounding_box(value) or (slice(0, 0),) * value.ndim
            return {"array": name_of(value[box]), "corner": corner(box).tolist(), "shape": value.shape}
        case Mapping():
            return {key: _plain(each, name_of) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each, name_of) for each in value]
        case _ if dataclasses.is_dataclass(value):
            return {
                each.name: _plain(getattr(value, each.name), name_of) for each in dataclasses.fields(value)
            }
    return value


@cache
def _output_type(function: Callable[..., Any]) -> TypeAdapter[Any]:
    # In a list, as only then does the configuration reach a dataclass.
    listed: Any = list
    return TypeAdapter(
        listed[get_type_hints(function)["return"]], config=ConfigDict(arbitrary_types_allowed=True)
    )
