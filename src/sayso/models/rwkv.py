"""What the versions of RWKV share. Their files have no config: the tensors tell the shape."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.network import Builder, Network, Weights
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint

NO_LIMIT = 2**31 - 1


class Rwkv(ABC):
    """Tensors go by the names that RWKV's own training code gives them."""

    unused = "$^"

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        tensors = {self.own_name(name): tensor for name, tensor in checkpoint.tensors.items()}
        self.weights = Weights(replace(checkpoint, tensors=tensors), {}, self.unused)
        self.embeddings = self.weights.tensor("emb.weight", None, None)
        self.width = self.embeddings.shape[1]
        self.inner = self.weights.tensor("blocks.0.ffn.key.weight", None, self.width).shape[0]
        self.layers = sum(name.endswith(".att.key.weight") for name in tensors)
        self.epsilon = settings.number(None, "attention.layer_norm_epsilon", 1e-5)

    def own_name(self, name: str) -> str:
        return name

    def network(self) -> Network:
        return Network(
            vocabulary_size=self.embeddings.shape[0],
            width=self.width,
            layers=self.layers,
            kv_width=0,
            trained_context=NO_LIMIT,
            weights=self.weights,
            build=self.build,
        )

    def build(self, builder: Builder) -> None:
        self.builder, self.program = builder, builder.program
        self.hidden, self.normed = self.buffers(2)
        self.program.embed(builder.exact_matrix(self.embeddings), self.hidden)
        self.normalize("blocks.0.ln0", self.hidden)
        self.build_layers()
        self.program.keep_outputs(self.hidden)
        self.normalize("ln_out", self.normed)
        self.program.emit_states(self.normed)
        self.program.project(self.normed, None, self.matrix("head", *self.embeddings.shape))

    @abstractmethod
    def build_layers(self) -> None: ...

    def buffers(self, count: int) -> list[int]:
        return [self.program.buffer(self.width) for _ in range(count)]

    def vectors(self, *names: str, count: int = 1) -> NDArray[np.float32]:
        """One after another. Files give each any shape that has the right number of values."""
        tensors = [self.weights.any_shape(name) for name in names]
        for tensor in tensors:
            if math.prod(tensor.shape) != count * self.width:
                raise ModelError(f"The tensor {tensor.name} does not fit a width of {self.width}.")
        return np.concatenate([tensor.floats().reshape(-1) for tensor in tensors])

    def normalize(self, name: str, out: int) -> None:
        weight, bias = self.vectors(f"{name}.weight"), self.vectors(f"{name}.bias")
        self.program.normalize(self.hidden, out, weight, bias, self.epsilon, centre=True)

    def matrix(self, name: str, outputs: int | None = None, inputs: int | None = None) -> int:
        shape = outputs or self.width, inputs or self.width
        return self.builder.matrix(self.weights.tensor(f"{name}.weight", *shape))
