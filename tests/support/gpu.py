"""A stand-in for ONNX Runtime's CUDA provider: it computes on the CPU, and fails when a test says so."""

import onnxruntime

from hepacs_workers.stages.segment import engines, segmenter

NO_MEMORY = "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 1073741824"
ILLEGAL_ACCESS = "CUDA failure 700: an illegal memory access was encountered"
NO_KERNELS = "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available for execution"


def install(setattr, before_run=lambda batch: None, changed=lambda output: output):
    """`setattr` is monkeypatch's, or the built-in one in a process of its own."""

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options=None, providers=(), **more):
            self.is_cuda = "CUDAExecutionProvider" in str(providers)
            super().__init__(model, options, ["CPUExecutionProvider"], **more)

        def get_providers(self):
            return ["CUDAExecutionProvider"] * self.is_cuda + super().get_providers()

        def run(self, names, feed, *more):
            if not self.is_cuda:
                return super().run(names, feed)
            before_run(feed["slices"])
            return [changed(each) for each in super().run(names, feed)]

    setattr(onnxruntime, "InferenceSession", Session)
    setattr(onnxruntime, "preload_dlls", lambda: None)
    setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    setattr(engines, "has_nvidia_driver", lambda: True)
    setattr(engines, "_GPU_BATCH", (16, 3, 64, 64))
    setattr(segmenter, "loaded", segmenter.lru_cache(segmenter.loaded.__wrapped__))


def failing(message, when=lambda batch: True):
    def before_run(batch):
        if when(batch):
            raise RuntimeError(message)

    return before_run
