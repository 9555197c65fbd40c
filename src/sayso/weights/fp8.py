"""FP8 as DeepSeek V3 and Ministral 3 are published: codes in NAME, and scales in NAME_scale_inv."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.weights.tensor import Indices, Tensor


def _e4m3_values() -> NDArray[np.float32]:
    exponent, fraction = np.divmod(np.arange(128), 8)
    values = np.where(exponent, 8 + fraction, 2 * fraction) * 2.0 ** (exponent - 10)
    values[-1] = np.nan
    return np.concatenate([values, -values]).astype(np.float32)


_VALUES = _e4m3_values()


def widen_fp8(tensors: Mapping[str, Tensor], block: Any) -> dict[str, Tensor]:
    """`block` is the rows and columns that share a scale, or None if a whole matrix does.

    Scales for activations are dropped, since we do not round those to FP8.
    """
    kept = {name: each for name, each in tensors.items() if not name.endswith(".activation_scale")}
    for name, codes in tensors.items():
        if codes.type == "F8_E4M3" and len(codes.shape) == 2 and f"{name}_scale_inv" in kept:
            kept[name] = _widened(codes, kept.pop(f"{name}_scale_inv"), block or codes.shape)
    return kept


def _widened(codes: Tensor, scales: Tensor, block: Any) -> Tensor:
    match block:
        case [int(height), int(width)] if height > 0 and width > 0:
            grid = -(-codes.shape[0] // height), -(-codes.shape[1] // width)
        case _:
            raise ModelError(f"The model's weight_block_size is {block!r}; it must be two sizes.")
    if (1, 1, *scales.shape)[-2:] != grid or len(scales.shape) > 2:
        raise ModelError(
            f"The tensor {scales.name} has the shape {scales.shape}, but the model's "
            f"weight_block_size calls for {grid}."
        )

    def values(rows: Indices) -> NDArray[np.float32]:
        of_rows = scales.floats().reshape(grid)[rows // height]
        return _VALUES[codes.read(rows)] * of_rows[:, np.arange(codes.shape[1]) // width]

    return codes.computed(codes.shape, values)
