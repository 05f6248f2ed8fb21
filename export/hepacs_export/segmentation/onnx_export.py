"""Writing a network as ONNX, and proving that the file computes what the network does."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from hepacs.domain.errors import HepacsError
from hepacs.imaging.volume import TUMOUR
from hepacs_workers.phantom import liver_phantom
from hepacs_workers.stages.segment.engines import OnnxRuntime
from hepacs_workers.stages.segment.preprocessing import Preprocessing, channel_slices, prepare

PARITY = 0.02
"""The most that any probability may differ. Storing the weights in 16 bits accounts for nearly all of it."""


class WithProbabilities(nn.Module):
    """A network in the form that the workers run: the whole liver's and the tumour's probability."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, slices: Tensor) -> Tensor:
        classes = self.network(slices).float().softmax(1)
        return torch.cat([1 - classes[:, :1], classes[:, TUMOUR:]], dim=1)


def to_onnx(network: nn.Module) -> tuple[bytes, float]:
    """The model, for any batch and size, and its largest difference from torch."""
    wrapped = WithProbabilities(network).cpu().eval()
    free = {0: "batch", 2: "rows", 3: "columns"}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # Tracing takes seconds where torch.export takes minutes. The parity check covers its pitfalls.
        torch.onnx.export(
            wrapped,
            (torch.zeros(1, 3, 64, 64),),
            file,
            input_names=["slices"],
            output_names=["probabilities"],
            dynamic_axes={"slices": free, "probabilities": free},
            opset_version=18,
            dynamo=False,
        )
    model = halved(onnx.load_from_string(file.getvalue()))
    return model, check_parity(wrapped, model)


def check_parity(wrapped: WithProbabilities, model: bytes) -> float:
    """Compares the two on a batch, and at a size, that the export did not see.

    The slices show a liver and a tumour: on noise, a good network gives zeros however it was exported.
    """
    volume, mask = liver_phantom(matrix=128, slices=28)
    settings = Preprocessing()
    prepared = prepare(volume, settings)
    middle = np.count_nonzero(mask.labels == TUMOUR, axis=(1, 2)).argmax()
    channels = channel_slices(np.array([middle, middle + 2]), prepared.geometry, settings)
    slices = np.ascontiguousarray(prepared.voxels[channels][..., 64:192, 16:176])
    with torch.no_grad():
        expected = wrapped(torch.from_numpy(slices)).numpy()
    difference = float(np.abs(OnnxRuntime(model, "cpu")(slices) - expected).max())
    if not difference <= PARITY:
        raise HepacsError(f"The exported model's probabilities differ from torch's by {difference:.3g}.")
    return difference


def halved(model: onnx.ModelProto) -> bytes:
    """Store the large weights in 16 bits. Runtimes widen them once, when they load the file."""
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) >= 2**14:
            name, stored = weight.name, f"{weight.name}.half"
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), stored))
            model.graph.node.insert(
                0, onnx.helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT)
            )
    return model.SerializeToString()
