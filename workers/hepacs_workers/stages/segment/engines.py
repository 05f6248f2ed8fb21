"""Running an ONNX network on what the machine has: CUDA, OpenVINO in bfloat16, or plain ONNX Runtime."""

import ctypes
import logging
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from hepacs.domain.errors import HepacsError

Device = Literal["auto", "cpu", "cuda"]
Network = Callable[[NDArray[np.float32]], NDArray[np.float32]]
"""From slices × 3 × rows × columns to slices × 2 × rows × columns: whole liver and tumour probabilities."""

_log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
_GPU_BATCH_PIXELS = 16 * 512 * 512
_LARGE_MODEL_BYTES = 40_000_000  # SegFormer B2 and up.
_ANY_SIZE = (-1, -1)


class Engine(Protocol):
    name: str
    device: Literal["cpu", "cuda"]

    def __call__(self, slices: NDArray[np.float32], /) -> NDArray[np.float32]: ...


def open_engine(model: bytes, device: Device, takes_patches: bool = False) -> Engine:
    """The fastest engine for `device`. Only "auto" may settle for the CPU.

    A network that `takes_patches` has a fixed size of input, and is given one at a time.
    """
    if device == "cuda" or (device == "auto" and has_nvidia_driver()):
        try:
            return OnnxRuntime(model, "cuda")
        except HepacsError as error:
            if device == "cuda":
                raise
            _log.warning("There is a GPU, but segmentation runs on the CPU. %s", error)
    if takes_patches and find_spec("openvino"):
        return OpenVinoPatches(model)
    return OpenVino(model) if OpenVino.is_faster() else OnnxRuntime(model, "cpu")


class OnnxRuntime:
    def __init__(self, model: bytes, device: Literal["cpu", "cuda"]) -> None:
        import onnxruntime

        self.name = "ONNX Runtime"
        self.device = device
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False  # It would keep a plan for every size of liver.
        providers: list[Any] = ["CPUExecutionProvider"]
        if device == "cuda":
            if not has_nvidia_driver():
                raise _no_gpu("no NVIDIA driver is installed")
            if _CUDA not in onnxruntime.get_available_providers():
                raise _no_gpu("this build of ONNX Runtime has no CUDA support")
            onnxruntime.preload_dlls()
            # The default search times every algorithm anew for each size of input.
            providers.insert(0, (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}))
        self._session = onnxruntime.InferenceSession(model, options, providers)
        self._session.disable_fallback()
        # A broken CUDA install is only logged, and the session then runs on the CPU.
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise _no_gpu(
                'ONNX Runtime could not start CUDA; `pip install "hepacs[cuda]"` adds its libraries'
            )

    def __call__(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        # On a CPU, one slice at a time stays in the cache.
        batch = max(1, _GPU_BATCH_PIXELS // slices[0, 0].size) if self.device == "cuda" else 1
        parts = [slices[start : start + batch] for start in range(0, len(slices), batch)]
        return np.concatenate([self._session.run(None, {"slices": part})[0] for part in parts])


class OpenVino:
    """Gives each core a slice of its own, which is quicker than sharing one among them."""

    def __init__(self, model: bytes) -> None:
        self.name = "OpenVINO, bfloat16"
        self.device: Literal["cpu", "cuda"] = "cpu"
        self._openvino = _import_openvino()
        self._model = model
        # Compiling for one size of slice takes a moment, and saves a third of a large network's time.
        self._has_fixed_size = len(model) > _LARGE_MODEL_BYTES
        self._compile(_ANY_SIZE)

    def _compile(self, size: tuple[int, ...]) -> None:
        core = self._openvino.Core()
        network = core.read_model(self._model)
        network.reshape([1, 3, *size])
        threads = _threads()
        options = {
            "INFERENCE_PRECISION_HINT": "bf16",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(threads),
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": 500,
        }
        self._size = size
        self._queue = self._openvino.AsyncInferQueue(core.compile_model(network, "CPU", options), 2 * threads)
        self._queue.set_callback(lambda request, out: np.copyto(out, request.get_output_tensor().data[0]))

    @staticmethod
    def is_faster() -> bool:
        if find_spec("openvino") is None:
            return False
        return "BF16" in _import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def __call__(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._has_fixed_size and slices.shape[2:] != self._size:
            self._compile(slices.shape[2:])
        probabilities = np.empty((len(slices), 2, *slices.shape[2:]), np.float32)
        for channels, out in zip(slices, probabilities, strict=True):
            self._queue.start_async(channels[None], out)
        self._queue.wait_all()
        return probabilities


class OpenVinoPatches:
    """All cores share one patch, whose features may take a gigabyte. Masks keep float32's accuracy."""

    def __init__(self, model: bytes) -> None:
        self.name = "OpenVINO, float32"
        self.device: Literal["cpu", "cuda"] = "cpu"
        core = _import_openvino().Core()
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": _threads(),
            "ENABLE_CPU_PINNING": False,
        }
        self._request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()

    def __call__(self, patch: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._request.infer(patch)[0]


def _import_openvino() -> ModuleType:
    """OpenVINO's converter reports home when imported. The runtime needs neither it nor the reporter."""
    for barred in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(barred, None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _threads() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _no_gpu(cause: str) -> HepacsError:
    return HepacsError(
        f'The GPU was asked for and cannot be used: {cause}. Mend that, or set the device to "cpu".'
    )
