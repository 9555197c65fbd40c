"""MXFP4 as gpt-oss's safetensors have it: codes in NAME_blocks, and exponents in NAME_scales."""

import numpy as np

from sayso.errors import ModelError
from sayso.weights.tensor import Bytes, Indices, Tensor


def join_mxfp4(blocks: Tensor, scales: Tensor) -> Tensor:
    """From (..., outputs, groups, 16) and (..., outputs, groups) to (..., outputs, inputs)."""
    fit = blocks.shape == (*scales.shape, 16) and len(scales.shape) > 1
    if not fit or {blocks.type, scales.type} != {"U8"}:
        raise ModelError(
            f"The tensors {blocks.name} and {scales.name} are not the codes and scales of one "
            "MXFP4 matrix."
        )
    groups = scales.shape[-1]

    def read(rows: Indices) -> Bytes:
        # A byte has two neighbours here. In GGUF, it has a code from each half of the block.
        pairs = blocks.read((rows[:, None] * groups + np.arange(groups)).ravel()).view("<u8")
        first, second = pairs[:, 0], pairs[:, 1]
        low = np.uint64(0x0F0F0F0F0F0F0F0F)
        joined = np.empty((len(pairs), 17), np.uint8)
        joined[:, 0] = scales.read(rows).ravel()
        joined[:, 1::2] = (first & low | (second & low) << 4).view(np.uint8).reshape(-1, 8)
        joined[:, 2::2] = (first >> 4 & low | second & ~low).view(np.uint8).reshape(-1, 8)
        return joined.reshape(len(rows), -1)

    shape = (*scales.shape[:-1], groups * 32)
    return Tensor(blocks.name, "MXFP4", shape, blocks.size + scales.size, read)
