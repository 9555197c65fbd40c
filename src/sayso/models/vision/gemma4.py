"""Gemma 4: blocks like its text model's see the image in its own proportions, at a fixed area."""

import math
from dataclasses import replace
from functools import cache, partial

import numpy as np
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from sayso.errors import ModelError
from sayso.models.graph import Buffer, add_to
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.models.vision.encoder import Layout, VisionEncoder
from sayso.models.vision.padding import pad_block
from sayso.models.vision.stage import Builder, Rows, Stage
from sayso.models.vision.tower import Tower, dense, grouped

_IN_BLOCK = {
    "input_layernorm": "ln1",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_out",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "attn_post_norm",
    "pre_feedforward_layernorm": "ln2",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "post_feedforward_layernorm": "ffn_post_norm",
}
_NAMES = {
    "patch_embedder.input_proj": "v.patch_embd",
    "patch_embedder.position_embedding_table": "v.position_embd.weight",
    "std_bias": "v.std_bias",
    "std_scale": "v.std_scale",
    "embed_vision.embedding_projection": "mm.input_projection",
} | {
    f"encoder.layers.{{}}.{theirs}{wrapper}": f"v.blk.{{}}.{ours}"
    for theirs, ours in _IN_BLOCK.items()
    for wrapper in ("", ".linear")
}
# The embedding for each layer of an image's row is that of the padding token.
_OPENING, _TOKEN, _CLOSING = "<|image>", "<pad>", "<image|>"
_USUAL_TOKENS, _MOST_TRAINED_TOKENS = 280, 1120


def gemma4(builder: Builder) -> VisionEncoder:
    model, settings = builder.model, builder.model.settings
    model.rename(_NAMES)
    model.weights.ignore(r"^(mm\.)?a\.")  # for audio
    settings.assume("layer_norm_eps", None, settings.get("rms_norm_eps", default=1e-6))
    settings.require("hidden_activation", None, "gelu_pytorch_tanh")
    tower, half = Tower.read(model), np.full(3, 0.5, np.float32)
    tower = replace(tower, norm=Norm(tower.norm.epsilon), mean=half, deviation=half)
    pooled = settings.count("pooling_kernel_size", "vision.projector.scale_factor", 3)
    usual = settings.count("processor.max_soft_tokens", None, _USUAL_TOKENS)
    max_tokens = min(builder.max_tokens or usual, _MOST_TRAINED_TOKENS)
    side, rows = tower.patch * pooled, max_tokens * pooled**2  # a token's pixels, and the patches

    if not settings.is_gguf:
        _colours_first(model, tower)
    embedding, trunk = tower.embedding(builder, rows), _trunk(builder, tower, rows)
    table = model.tensor("v.position_embd.weight", 2, None, tower.width)
    if (reach := max_tokens * pooled) > table.shape[1]:
        raise ModelError(f"{table.name} has too few positions for {max_tokens} tokens.")
    positions = cache(lambda axis: table.floats(axis * table.shape[1] + np.arange(reach)))
    bias, scale = (
        model.vector(name, tower.width) if name in model else np.float32(neutral)
        for name, neutral in (("v.std_bias", 0), ("v.std_scale", 1))
    )
    project = partial(dense, "mm.input_projection", tower.width, builder.width)
    projector = builder.stage(max_tokens, tower.width, project)

    def grid(width: int, height: int, most: int) -> tuple[int, int]:
        """Tokens down and across."""
        factor = math.sqrt(most * side**2 / (width * height))
        down, across = (math.floor(factor * length / side) for length in (height, width))
        if not down or not across:
            return min(max(height // width, 1), most), min(max(width // height, 1), most)
        return down, across

    def cut(picture: Picture, most: int) -> list[Picture]:
        down, across = grid(*picture.size, most)
        return [picture.resize((across * side, down * side), Resampling.BICUBIC)]

    def encode(tile: Picture) -> Rows:
        lines, columns = tile.height // tower.patch, tile.width // tower.patch
        placed = (positions(0)[:columns] + positions(1)[:lines, None]).reshape(-1, tower.width)
        states = trunk(embedding(tower.patches(tile)) + placed, columns)
        states = (grouped(states, columns, pooled).mean(1) * tower.width**0.5 - bias) * scale
        squares = np.square(states).mean(1, keepdims=True)
        return projector(states / np.sqrt(squares + tower.norm.epsilon))

    return VisionEncoder(
        placeholder="<|image|>",
        token=_TOKEN,
        closing=_CLOSING,
        max_tokens=max_tokens,
        lay_out=lambda *sizes: Layout(f"{_OPENING}{_TOKEN}{_CLOSING}", [grid(*sizes)]),
        cut=cut,
        encode=encode,
        stages=(embedding, trunk, projector),
    )


def _colours_first(model: Module, tower: Tower) -> None:
    """As the converter puts a patch's values."""
    stored = model.tensor("v.patch_embd.weight", tower.width, 3 * tower.patch**2)
    order = np.arange(stored.shape[1]).reshape(-1, 3).T.ravel()
    reordered = stored.computed(stored.shape, lambda rows: stored.floats(rows)[:, order])
    model.put("v.patch_embd.weight", reordered)


def _trunk(builder: Builder, tower: Tower, rows: int) -> Stage:
    base = builder.model.settings.number("rope_parameters.rope_theta", None, 100)
    norm, mlp = tower.norm, Mlp(tower.activation)
    attention = tower.attention(tower.axial_rotary(base, 2, 1))
    attention = replace(attention, scale=1, norm=norm, normalizes_values=True)
    # It pairs dimensions within each half of a head, where the kernels pair the two halves.
    order = np.arange(tower.head_size).reshape(2, 2, -1).swapaxes(0, 1).ravel()

    def layers(model: Module, hidden: Buffer) -> Buffer:
        for block in model.at("v").blocks(tower.blocks):
            pad_block(block, tower.heads, order)
            attended = attention(block, norm(block, "ln1", hidden))
            norm(block, "attn_post_norm", attended, add_to(hidden))
            norm(block, "ffn_post_norm", mlp(block, norm(block, "ln2", hidden)), add_to(hidden))
        return hidden

    return builder.stage(rows, tower.width, layers)
