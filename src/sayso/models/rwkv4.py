"""RWKV-4: each channel keeps a decaying, weighted mean of the values that it has seen.

Its files have no config, so the tensors tell the shape.
"""

import numpy as np

from sayso._kernels import Activation, Recurrent
from sayso.models.graph import NO_LIMIT, Buffer, add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.layers.rwkv import blocks_of, channel_mix, token_shift, vectors, wkv
from sayso.models.module import Module


def rwkv4(model: Module) -> None:
    model.weights.rename({"emb": "token_embd", "head": "output"})
    model.graph.set_context(NO_LIMIT)
    norm = Norm(1e-5, centre=True)

    hidden = embed(model, None, exact=True)
    width = hidden.width
    norm(model, "blocks.0.ln0", hidden, hidden)
    for block in blocks_of(model):
        att, ffn = block.at("att"), block.at("ffn")
        shifted = _shift(att, norm(block, "ln1", hidden), "rkv")
        names = ("receptance", "key", "value")
        inputs = [linear(att, name, shifted[name[0]], width) for name in names]
        decay, bonus = -np.exp(att.vector("time_decay", width)), att.vector("time_first", width)
        wkv(att, Recurrent.wkv4, inputs, np.concatenate([decay, bonus]), add_to(hidden))

        shifted = _shift(ffn, norm(block, "ln2", hidden), "rk")
        gate = linear(ffn, "receptance", shifted["r"], width, Activation.sigmoid)
        channel_mix(ffn, shifted["k"], add_to(hidden), gate)
    unembed(model, norm(model, "ln_out", hidden))


def _shift(module: Module, source: Buffer, letters: str) -> dict[str, Buffer]:
    """These files give the share of the present token, not of the one before."""
    shares = vectors(module, source.width, *(f"time_mix_{letter}" for letter in letters))
    return token_shift(module, source, letters, 1 - shares)
