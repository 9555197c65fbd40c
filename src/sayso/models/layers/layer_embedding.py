"""Gemma's embedding for each layer: a row of a huge table, plus a projection of the token's own.

The table stays in the file. Each layer computes only its own share, when it needs it, so layers
that skip a prompt's rows skip this too.
"""

import numpy as np

from sayso._kernels import Activation
from sayso.models.graph import Buffer
from sayso.models.layers.embedding import embed
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.weights.codebooks import weight_type

_PROJECTION = "per_layer_model_proj.weight"


class LayerEmbeddings:
    def __init__(
        self, model: Module, layers: int, size: int, norm: Norm, activation: Activation
    ) -> None:
        self._model, self._size, self._norm, self._activation = model, size, norm, activation
        # The main embedding is scaled by the root of its width, which this projection undoes.
        graph = model.graph
        self._embedded = embed(model, None, role="embedded", image_scale=graph.width**-0.5)
        model.tensor(_PROJECTION, layers * size, graph.width)
        self._projections = [
            file.tensor(_PROJECTION, layers * size, None) if _PROJECTION in file else None
            for file in model.files()
        ]
        table = model.tensor("per_layer_token_embd.weight", graph.vocabulary_size, layers * size)
        self._type, self._mapped = weight_type(table.type), table.read(np.arange(table.rows))

    def __call__(self, block: Module, number: int, source: Buffer) -> Buffer:
        size, first = self._size, number * self._size
        for file, projection in zip(block.files(), self._projections, strict=True):
            if projection:
                file.put("own_proj.weight", projection.take_rows(np.arange(first, first + size)))
        own = linear(block, "own_proj", self._embedded, size)
        self._norm(self._model, "per_layer_proj_norm", own, own, rescale=0.5**0.5)
        block.graph.program.look_up(self._type, self._mapped, first, own.id, (size / 2) ** 0.5)
        inner = linear(block, "inp_gate", source, size, self._activation, gate=own)
        return linear(block, "proj", inner, source.width)
