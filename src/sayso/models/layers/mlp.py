"""The feed-forward layer. It keeps nothing."""

from dataclasses import dataclass

from sayso._kernels import Activation
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module


@dataclass(frozen=True, slots=True)
class Mlp:
    activation: Activation
    width: int | None = None  # inside; None leaves it to the tensors
    gated: bool = True
    suffix: str = ""  # of its tensors' names

    def __call__(
        self, block: Module, source: Buffer, out: Buffer | None = None, gate: Buffer | None = None
    ) -> Buffer:
        """`gate` multiplies its result."""
        first, up, down = (f"ffn_{name}{self.suffix}" for name in ("gate", "up", "down"))
        width = self.width or block.tensor(f"{down}.weight", source.width, None).shape[1]
        if not self.gated:
            inner = linear(block, up, source, width, self.activation)
        else:
            for file in block.files():
                # An adapter may have `up` alone, unfused.
                if f"{first}.weight" not in file and _has_more_rows(file, up, width):
                    file.unfuse(up, 1, **{first: width, up: width})
            inner = linear(block, first, source, width, self.activation, up=up)
        return linear(block, down, inner, out or source.width, gate=gate)


def _has_more_rows(file: Module, name: str, rows: int) -> bool:
    return f"{name}.weight" in file and file.any_shape(f"{name}.weight").rows > rows
