"""What a model makes of its final states besides logits: an embedding, or the score of a pair."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.pooling import Pooling
from sayso.weights.tensor import Tensor

Purpose = Literal["generate", "embed", "rerank"]
Vector = NDArray[np.float32]

_erf = np.vectorize(math.erf, otypes=[np.float32])


def sigmoid(values: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


# By the names of PyTorch's classes.
ACTIVATIONS: dict[str, Callable[[Vector], NDArray[np.floating]]] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: np.maximum(values, 0),
    "GELU": lambda values: values * (1 + _erf(values * 0.5**0.5)) / 2,
    "Sigmoid": sigmoid,
    "SiLU": lambda values: values * sigmoid(values),
}


def unit_length(vectors: NDArray[np.floating]) -> Vector:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.array(vectors / np.where(lengths > 0, lengths, 1), np.float32)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Dense:
    """It runs once for each text, so it needs no kernel."""

    weight: Vector
    bias: Vector
    activation: str = "Identity"
    normalizes_input: bool = False

    @classmethod
    def read(
        cls, tensors: Mapping[str, Tensor], name: str, inputs: int, activation: str = "Identity"
    ) -> "Dense":
        if not (weight := tensors.get(f"{name}.weight")):
            raise ModelError(f"The model has no tensor for {name}.weight.")
        outputs, bias = math.prod(weight.shape[:-1]), tensors.get(f"{name}.bias")
        for tensor, shape in ((weight, (outputs, inputs)), (bias, (outputs,))):
            # GGUF leaves out a dimension of one.
            if tensor and (not outputs or tensor.shape not in (shape, shape[outputs == 1 :])):
                raise ModelError(
                    f"The tensor {tensor.name} has the shape {tensor.shape}, but the model's "
                    f"settings call for {shape}."
                )
        offsets = bias.floats().reshape(outputs) if bias else np.zeros(outputs, np.float32)
        return cls(weight.floats().reshape(outputs, inputs), offsets, activation)

    @property
    def width(self) -> int:
        return len(self.weight)

    def __call__(self, vector: NDArray[np.floating]) -> NDArray[np.floating]:
        source = unit_length(vector) if self.normalizes_input else vector.astype(np.float32)
        # Not a matrix product, whose order of summing can depend on BLAS's threads.
        return ACTIVATIONS[self.activation](np.einsum("ij,j->i", self.weight, source) + self.bias)

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.weight.tobytes() + self.bias.tobytes()).hexdigest()
        return f"Dense({digest}, {self.activation}, {self.normalizes_input})"


@dataclass(frozen=True, slots=True, kw_only=True)
class Readout:
    purpose: Purpose  # what the model was made for
    state_width: int
    pooling: Pooling = "mean"
    layers: tuple[Dense, ...] = ()  # after pooling. A reranker's last one gives one logit
    prompts: Mapping[str, str] = field(default_factory=dict)  # by name; one goes before a text
    default_prompt: str = ""
    pools_prompt: bool = True
    lowercases: bool = False
    longest: int | None = None  # tokens, after which its authors cut a text
    pair_template: str | None = None  # of a decoder that reranks, as prompts/pairs.py reads it

    @property
    def width(self) -> int:
        return self.layers[-1].width if self.layers else self.state_width

    def __call__(self, pooled: NDArray[np.floating]) -> NDArray[np.floating]:
        for layer in self.layers:
            pooled = layer(pooled)
        return pooled
