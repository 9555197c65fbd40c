"""Zeros that bring an encoder's heads of 72 and its MLP of 4304 to the kernels' multiples of 32."""

from dataclasses import replace

import numpy as np

from sayso.models.module import Module
from sayso.models.vision.stage import Rows, padded
from sayso.weights.tensor import Indices


def pad_block(block: Module, heads: int, order: Indices) -> None:
    """`order` lists the dimensions of a query or a key as the rotation is to find them."""
    for name in ("attn_q", "attn_k", "attn_q_norm", "attn_k_norm"):
        _pad_rows(block, name, order, 1 if name.endswith("norm") else heads)
    _pad_rows(block, "attn_v", np.arange(len(order)), heads)
    _pad_columns(block, "attn_output.weight", heads)
    inner = np.arange(block.tensor("ffn_down.weight", None, None).shape[1])
    for name in ("ffn_up", "ffn_gate"):
        _pad_rows(block, name, inner, 1)
    _pad_columns(block, "ffn_down.weight", 1)


def with_padded_columns(values: Rows, groups: int = 1) -> Rows:
    split = values.reshape(len(values), groups, -1)
    return np.pad(split, ((0, 0), (0, 0), (0, -split.shape[2] % 32))).reshape(len(values), -1)


def _pad_rows(block: Module, module: str, order: Indices, groups: int) -> None:
    """A tensor keeps its type, since in every type a row of zero bytes is zeros."""
    size = len(order)
    sources = (size * np.arange(groups)[:, None] + np.pad(order, (0, -size % 32))).ravel()
    is_real = np.tile(np.arange(padded(size)) < size, groups)[:, None]

    def pad(name: str) -> None:
        if name in block and (tensor := block.any_shape(name)).rows == groups * size:
            taken = tensor.take_rows(sources)
            block.put(name, replace(taken, read=lambda rows: taken.read(rows) * is_real[rows]))

    pad(f"{module}.weight")
    pad(f"{module}.bias")


def _pad_columns(block: Module, name: str, groups: int) -> None:
    tensor = block.tensor(name, None, None)
    if (size := tensor.shape[1] // groups) % 32:
        shape = tensor.rows, groups * padded(size)
        block.put(
            name,
            tensor.computed(shape, lambda rows: with_padded_columns(tensor.floats(rows), groups)),
        )
