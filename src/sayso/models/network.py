"""What an architecture file returns, and what it builds with."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sayso._kernels import Activation, Program, WeightType
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.pooling import Pooling
from sayso.weights.checkpoint import Checkpoint, Tensor

ACTIVATIONS = {
    "silu": Activation.silu,
    "gelu": Activation.gelu,
    "gelu_new": Activation.gelu_tanh,
    "gelu_pytorch_tanh": Activation.gelu_tanh,
}

_WRAPPERS = re.compile(r"^(language_model\.)?(model\.|transformer\.|bert\.)?(language_model\.)?")
_LAYER = re.compile(r"\d+")


class Weights:
    """A checkpoint's tensors under GGUF's names, of which `names` gives transformers' spelling."""

    def __init__(
        self, checkpoint: Checkpoint, names: Mapping[str, str], unused: str = "$^"
    ) -> None:
        self._tensors = dict(checkpoint.tensors)
        if checkpoint.format == "safetensors":
            ours = {theirs: name for name, theirs in names.items()}
            self._tensors = {_rename(name, ours): item for name, item in self._tensors.items()}
        for tensor in self._tensors.values():
            if tensor.type not in WeightType.__members__ and not re.search(unused, tensor.name):
                raise UnsupportedModel(f"The weight type {tensor.type} is not supported.")
        self._unread = {name for name in self._tensors if not re.search(unused, name)}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        """A dimension given as None may have any size."""
        if name not in self._tensors:
            raise ModelError(f"The model has no tensor for {name}.")
        self._unread.discard(name)
        tensor = self._tensors[name]
        if len(shape) != len(tensor.shape) or any(
            wanted not in (None, actual) or not actual
            for wanted, actual in zip(shape, tensor.shape, strict=True)
        ):
            raise ModelError(
                f"The tensor {tensor.name} has the shape {tensor.shape}, but the model's settings "
                f"call for ({', '.join(str(size or 'any') for size in shape)})."
            )
        return tensor

    def any_shape(self, name: str) -> Tensor:
        return self.tensor(name, *[None] * (len(self._tensors[name].shape) if name in self else 0))

    def vector(self, name: str, size: int) -> NDArray[np.float32]:
        return self.tensor(name, size).floats()

    def refuse_unread(self) -> None:
        if self._unread:
            name = self._tensors[min(self._unread)].name
            raise UnsupportedModel(f"The model has a part that is not supported: {name}.")


def _rename(name: str, ours: Mapping[str, str]) -> str:
    module, _, parameter = _WRAPPERS.sub("", name).rpartition(".")
    if (pattern := ours.get(_LAYER.sub("{}", module, count=1))) is None:
        return name
    return f"{pattern.format(*_LAYER.findall(module))}.{parameter}"


@dataclass(frozen=True, slots=True)
class Builder:
    program: Program
    quantize: bool
    context_size: int

    def matrix(self, tensor: Tensor) -> int:
        return self._pack(tensor, self.quantize)

    def exact_matrix(self, tensor: Tensor) -> int:
        """For a table that is only looked up, where quantizing would save no time."""
        return self._pack(tensor, False)

    def _pack(self, tensor: Tensor, quantize: bool) -> int:
        outputs, inputs = tensor.shape
        type = WeightType[tensor.type]
        return self.program.matrix(type, outputs, inputs, tensor.read(), quantize)


@dataclass(frozen=True, slots=True, kw_only=True)
class Network:
    """A model whose settings have been checked, but whose weights have not been read."""

    vocabulary_size: int
    width: int
    layers: int
    kv_width: int  # numbers in one token's keys, in one layer
    trained_context: int
    weights: Weights
    build: Callable[[Builder], None]
    causal: bool = True
    usual_context: int | None = None  # where a longer context changes the results of short ones
    pooling: Pooling = "mean"

    @property
    def is_recurrent(self) -> bool:
        return self.kv_width == 0
