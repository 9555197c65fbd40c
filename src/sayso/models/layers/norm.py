"""RMS normalization and layer normalization."""

from dataclasses import dataclass

import numpy as np

from sayso.errors import UnsupportedModel
from sayso.models.graph import Buffer
from sayso.models.module import Module, Vector


@dataclass(frozen=True, slots=True)
class Norm:
    epsilon: float
    centre: bool = False  # layer normalization, which also has a bias
    offset: float = 0  # added to the stored weights

    def weight(self, module: Module, name: str, size: int) -> Vector:
        return module.vector(f"{name}.weight", size) + np.float32(self.offset)

    def __call__(
        self,
        module: Module,
        name: str,
        source: Buffer,
        out: Buffer | None = None,
        *,
        head_size: int | None = None,
        gate: Buffer | None = None,
        group: int | None = None,
        rescale: float = 1.0,
    ) -> Buffer:
        """With `head_size`, each head is normalized by itself, under the same weights; with
        `group`, under its own. `rescale` multiplies `out`, with what it held before.
        """
        width = source.width
        if width % 32:
            raise UnsupportedModel(f"A layer's width must be a multiple of 32, and not {width}.")
        out = out or module.graph.buffer("normed", width)
        size = head_size or width
        module.graph.program.normalize(
            source.id,
            out.id,
            np.tile(self.weight(module, name, size), width // size) * np.float32(out.scale),
            module.vector(f"{name}.bias", width) * np.float32(out.scale) if self.centre else None,
            self.epsilon,
            self.centre,
            out.accumulates,
            group or size,
            gate.id if gate else None,
            rescale,
        )
        return out
