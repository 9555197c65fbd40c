"""A head for multi-token prediction (MTP): one more layer, trained to guess the token after next.

It reads a token beside the model's final state at the token before. It only drafts, so it is a
program of its own, which shares the model's embeddings and is described only if it is wanted.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from sayso.errors import ModelError
from sayso.models.graph import Buffer, Graph, add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.tensor import Tensor

_MARK = "nextn.eh_proj.weight"  # every head has this tensor

_NAMES = {
    # GLM and DeepSeek have it as a further layer.
    "layers.{}.eh_proj": "blk.{}.nextn.eh_proj",
    "layers.{}.enorm": "blk.{}.nextn.enorm",
    "layers.{}.hnorm": "blk.{}.nextn.hnorm",
    "layers.{}.shared_head.norm": "blk.{}.nextn.shared_head_norm",
    # Qwen has it apart.
    "mtp.fc": "mtp.blk.0.nextn.eh_proj",
    "mtp.pre_fc_norm_embedding": "mtp.blk.0.nextn.enorm",
    "mtp.pre_fc_norm_hidden": "mtp.blk.0.nextn.hnorm",
    "mtp.norm": "mtp.blk.0.nextn.shared_head_norm",
}

Layer = Callable[[Module, Buffer], None]  # adds one block's results to the residual stream


def offer_head(
    model: Module, layers: int, names: Mapping[str, str], norm: Norm, layer: Layer
) -> None:
    """If the file has a head after its `layers`, let the model's graph describe it."""
    if not model.settings.is_gguf:
        model.weights.rename({f"mtp.{key}": f"mtp.{name}" for key, name in names.items()} | _NAMES)
    for place in (f"blk.{layers}", "mtp.blk.0"):
        if _MARK in model.at(place):
            model.weights.ignore(rf"^{place}\.")
            model.graph.describe_head = partial(_describe, model, place, norm, layer)


def _describe(model: Module, place: str, norm: Norm, layer: Layer, graph: Graph) -> None:
    width = model.graph.width
    graph.set_context(model.graph.trained_context)
    graph.borrow(model.graph, "token_embd", "output")
    head = replace(model, graph=graph, adapters=())
    block = head.at(place)
    by_token, by_state = _halves(block.tensor(_MARK, width, 2 * width))
    block.put("nextn.e_proj.weight", by_token)
    block.put("nextn.h_proj.weight", by_state)

    states, hidden = graph.buffer("states", width), graph.buffer("hidden", width)
    graph.program.receive_states(states.id)
    embedded = embed(head, width, role="embedded")
    linear(block, "nextn.e_proj", norm(block, "nextn.enorm", embedded), hidden)
    linear(block, "nextn.h_proj", norm(block, "nextn.hnorm", states), add_to(hidden))
    layer(block, hidden)
    if "nextn.shared_head_norm.weight" in block:
        unembed(head, norm(block, "nextn.shared_head_norm", hidden))
    else:
        unembed(head, norm(head, "output_norm", hidden))


def _halves(tensor: Tensor) -> list[Tensor]:
    """The left and right columns, each in the tensor's own type."""

    def half(side: int) -> Tensor:
        return replace(
            tensor,
            shape=(tensor.rows, tensor.shape[1] // 2),
            size=tensor.size // 2,
            read=lambda rows: np.ascontiguousarray(np.hsplit(tensor.read(rows), 2)[side]),
        )

    return [half(0), half(1)]


def is_head_alone(checkpoint: Checkpoint) -> bool:
    """llama.cpp's converter can write a head as a file of its own."""
    has_layers = any(name.startswith("blk.0.") for name in checkpoint.tensors)
    return not has_layers and any(name.endswith(_MARK) for name in checkpoint.tensors)


def joined(model: Checkpoint, head: Checkpoint) -> Checkpoint:
    """Without the copies of the model's embeddings that such a file has."""
    if (model.format, model.architecture) != (head.format, head.architecture):
        raise ModelError(
            f"{head.files[0].name} is an MTP head for a GGUF file of the architecture "
            f"{head.architecture}, which this model is not."
        )
    layer = {name: tensor for name, tensor in head.tensors.items() if name.startswith("blk.")}
    return replace(model, tensors={**model.tensors, **layer})
