"""Fitting a small 3D network on the CPU, and writing it as ONNX."""

import io
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hepacs.cli.terminal import print_note
from hepacs.domain.errors import HepacsError
from hepacs_export.segmentation.muon import Float32Muon
from hepacs_export.segmentation.onnx_export import PARITY, halved
from hepacs_workers.stages.segment.engines import OnnxRuntime

_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_WARM_UP_STEPS = 30
_DECAY_SHARE = 0.6
_STEPS_A_NOTE = 100


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever comes first, and its learning rate has fallen to zero by then."""

    steps: int
    minutes: float | None = None


def fit(network: nn.Module, loss_of_batch: Callable[[], Tensor], budget: Budget) -> int:
    """Trains `network` on a loss that draws a new batch at each call. Gives the number of steps taken."""
    kernels = [each for each in network.parameters() if each.ndim == 5 and each.shape[-1] > 1]
    matrices = [kernel.detach().view(len(kernel), -1) for kernel in kernels]
    others = [each for each in network.parameters() if not any(each is kernel for kernel in kernels)]
    optimisers = [Float32Muon(matrices, _WEIGHT_DECAY), torch.optim.AdamW(others, weight_decay=0)]
    network.train()
    started, done = time.monotonic(), 0.0
    losses: list[float] = []
    while done < 1:
        rate = _LEARNING_RATE * min((len(losses) + 1) / _WARM_UP_STEPS, 1, (1 - done) / _DECAY_SHARE)
        network.zero_grad()
        loss = loss_of_batch()
        torch.autograd.backward(loss)
        for kernel, matrix in zip(kernels, matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.reshape(matrix.shape)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        losses.append(loss.item())
        minutes = (time.monotonic() - started) / 60
        done = max(len(losses) / budget.steps, minutes / budget.minutes if budget.minutes else 0)
        if len(losses) % _STEPS_A_NOTE == 0:
            print_note(f"Step {len(losses)}, {done:.0%} done: loss {np.mean(losses[-_STEPS_A_NOTE:]):.3f}")
    network.eval()
    return len(losses)


def to_onnx_3d(network: nn.Module, example: NDArray[np.float32]) -> tuple[bytes, float]:
    """The model, for any batch and size, and its largest difference from torch on the batch `example`.

    It gives each class's probability, and `OnnxRuntime` runs it. Raises HepacsError if the two disagree.
    """
    wrapped = nn.Sequential(network, nn.Softmax(1)).eval()
    free = {0: "batch", 2: "slices", 3: "rows", 4: "columns"}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            wrapped,
            (torch.zeros(1, example.shape[1], 16, 16, 16),),
            file,
            input_names=["slices"],
            output_names=["probabilities"],
            dynamic_axes={"slices": free, "probabilities": free},
            opset_version=18,
            dynamo=False,
        )
        expected = wrapped(torch.from_numpy(example)).numpy()
    model = halved(onnx.load_from_string(file.getvalue()))
    difference = float(np.abs(OnnxRuntime(model, "cpu")(example) - expected).max())
    if not difference <= PARITY:
        raise HepacsError(f"The exported model's probabilities differ from torch's by {difference:.3g}.")
    return model, difference
