"""Qwen3.5: a tower with rotary positions sees the image at its own size, within bounds."""

import math
from functools import cache

import numpy as np
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from sayso._kernels import Activation
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module
from sayso.models.vision.encoder import Layout, VisionEncoder
from sayso.models.vision.stage import Builder, Rows
from sayso.models.vision.tower import Tower, dense, grouped

_NAMES = {
    "patch_embed.proj": "v.patch_embd",
    "pos_embed": "v.position_embd",
    "blocks.{}.norm1": "v.blk.{}.ln1",
    "blocks.{}.attn.qkv": "v.blk.{}.attn_qkv",
    "blocks.{}.attn.proj": "v.blk.{}.attn_out",
    "blocks.{}.norm2": "v.blk.{}.ln2",
    "blocks.{}.mlp.linear_fc1": "v.blk.{}.ffn_up",
    "blocks.{}.mlp.linear_fc2": "v.blk.{}.ffn_down",
    "merger.norm": "v.post_ln",
    "merger.linear_fc1": "mm.0",
    "merger.linear_fc2": "mm.2",
}
_TOKEN, _CLOSING = "<|image_pad|>", "<|vision_end|>"
_TEXT = f"<|vision_start|>{_TOKEN}{_CLOSING}"
_FEWEST_TOKENS = 64
# Its processor allows 16,384, but the encoder's attention grows with the square of this.
_USUAL_TOKENS = 1024


def qwen3_5(builder: Builder) -> VisionEncoder:
    model, settings = builder.model, builder.model.settings
    model.rename(_NAMES)
    settings.assume("num_hidden_layers", None, settings.get("depth"))
    settings.assume("num_attention_heads", None, settings.get("num_heads"))
    tower = Tower.read(model)
    merged = settings.count("spatial_merge_size", "vision.spatial_merge_size", 2)
    side = tower.patch * merged  # a token's pixels
    fewest_pixels = settings.count("processor.size.shortest_edge", None, _FEWEST_TOKENS * side**2)
    most_pixels = settings.count("processor.size.longest_edge", None, _USUAL_TOKENS * side**2)
    max_tokens = builder.max_tokens or min(max(most_pixels // side**2, 1), _USUAL_TOKENS)
    rows, inputs = max_tokens * merged**2, tower.width * merged**2

    def project(model: Module, squares: Buffer) -> Buffer:
        inner = dense("mm.0", inputs, inputs, model, squares, Activation.gelu)
        return linear(model, "mm.2", inner, builder.width)

    _add_frames(model, tower)
    rotary = tower.axial_rotary(settings.number("rope_parameters.rope_theta", None, 1e4), 1, 2)
    embedding, trunk = tower.embedding(builder, rows), tower.trunk(builder, rows, rotary)
    table = model.tensor("v.position_embd.weight", None, tower.width)
    positions = cache(lambda: table.floats().reshape(math.isqrt(table.rows), -1, tower.width))
    projector = builder.stage(max_tokens, inputs, project)

    def grid(width: int, height: int, most: int) -> tuple[int, int]:
        """Tokens down and across."""
        down, across = round(height / side), round(width / side)
        if down * across * side**2 < fewest_pixels:
            growth = math.sqrt(fewest_pixels / (height * width))
            down, across = (math.ceil(length * growth / side) for length in (height, width))
        if down * across > most:
            excess = math.sqrt(height * width / (most * side**2))
            down, across = (math.floor(length / excess / side) for length in (height, width))
        return min(max(down, 1), most), min(max(across, 1), most)

    def cut(picture: Picture, most: int) -> list[Picture]:
        down, across = grid(*picture.size, most)
        return [picture.resize((across * side, down * side), Resampling.BICUBIC)]

    def encode(tile: Picture) -> Rows:
        lines, columns = tile.height // tower.patch, tile.width // tower.patch
        placed = _stretched(_stretched(positions().swapaxes(0, 1), columns).swapaxes(0, 1), lines)
        states = trunk(embedding(tower.patches(tile)) + placed.reshape(-1, tower.width), columns)
        return projector(grouped(states, columns, merged).reshape(-1, inputs))

    return VisionEncoder(
        placeholder=_TEXT,
        token=_TOKEN,
        closing=_CLOSING,
        max_tokens=max_tokens,
        lay_out=lambda *sizes: Layout(_TEXT, [grid(*sizes)]),
        cut=cut,
        encode=encode,
        stages=(embedding, trunk, projector),
        has_coordinates=True,
    )


def _add_frames(model: Module, tower: Tower) -> None:
    """A patch spans two frames of a video. An image is both, so their weights can be added."""
    name, shape = "v.patch_embd.weight", (tower.width, 3, tower.patch, tower.patch)
    if model.weights.is_gguf:
        frames = [model.tensor(name, *shape), model.tensor(f"{name}.1", *shape)]
    else:
        frames = [model.tensor(name, *shape[:2], None, *shape[2:])]

    def added() -> Rows:
        each = [frame.floats().reshape(tower.width, 3, -1, tower.patch**2) for frame in frames]
        total: Rows = np.concatenate(each, 2).sum(2)
        return total.reshape(-1, tower.patch)

    model.put(name, frames[0].computed(shape, lambda rows: added()[rows]))


def _stretched(grid: Rows, length: int) -> Rows:
    """Interpolated along its first axis, with the two ends staying where they are."""
    places = np.linspace(0, len(grid) - 1, length)
    shares = (places % 1).astype(np.float32)[:, None, None]
    before, after = grid[np.floor(places).astype(int)], grid[np.ceil(places).astype(int)]
    blended: Rows = before + (after - before) * shares
    return blended
