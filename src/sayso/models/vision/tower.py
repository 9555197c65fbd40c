"""The vision transformer that the families have in common, under the names of GGUF's projectors."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL.Image import Image as Picture

from sayso._kernels import Activation
from sayso.errors import ModelError
from sayso.models.graph import Buffer, add_to
from sayso.models.layers.attention import Attention
from sayso.models.layers.linear import ACTIVATIONS, linear
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import Rotary, plain_frequencies
from sayso.models.module import Module
from sayso.models.vision.padding import pad_block, with_padded_columns
from sayso.models.vision.stage import Builder, Rows, Stage, padded
from sayso.weights.tensor import Indices

SIGLIP_NAMES = {
    "embeddings.patch_embedding": "v.patch_embd",
    "embeddings.position_embedding": "v.position_embd",
    "encoder.layers.{}.layer_norm1": "v.blk.{}.ln1",
    "encoder.layers.{}.self_attn.q_proj": "v.blk.{}.attn_q",
    "encoder.layers.{}.self_attn.k_proj": "v.blk.{}.attn_k",
    "encoder.layers.{}.self_attn.v_proj": "v.blk.{}.attn_v",
    "encoder.layers.{}.self_attn.out_proj": "v.blk.{}.attn_out",
    "encoder.layers.{}.layer_norm2": "v.blk.{}.ln2",
    "encoder.layers.{}.mlp.fc1": "v.blk.{}.ffn_up",
    "encoder.layers.{}.mlp.fc2": "v.blk.{}.ffn_down",
    "post_layernorm": "v.post_ln",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Tower:
    blocks: int
    width: int
    heads: int
    patch: int  # pixels along a side
    norm: Norm
    activation: Activation
    mean: Rows  # of each colour
    deviation: Rows

    @classmethod
    def read(cls, model: Module) -> "Tower":
        settings = model.settings
        model.weights.rename({"v.blk.{}.attn_out": "v.blk.{}.attn_output"})
        blocks = settings.count("num_hidden_layers", "vision.block_count")
        model.any_shape(f"v.blk.{blocks - 1}.ln1.weight")
        settings.require(None, "use_silu", False)
        epsilon = settings.number("layer_norm_eps", "vision.attention.layer_norm_epsilon", 1e-6)
        return cls(
            blocks=blocks,
            width=settings.count("hidden_size", "vision.embedding_length"),
            heads=settings.count("num_attention_heads", "vision.attention.head_count"),
            patch=settings.count("patch_size", "vision.patch_size"),
            norm=Norm(epsilon, centre=True),
            activation=settings.choose("hidden_act", None, ACTIVATIONS, "gelu_pytorch_tanh"),
            mean=_colours(model, "image_mean"),
            deviation=_colours(model, "image_std"),
        )

    def patches(self, picture: Picture) -> Rows:
        """A row for each, line by line, with its colours one after another."""
        pixels = np.array(picture, np.float32)
        pixels /= 255
        pixels -= self.mean
        pixels /= self.deviation
        side = self.patch
        cut = pixels.reshape(picture.height // side, side, picture.width // side, side, 3)
        return cut.transpose(0, 2, 4, 1, 3).reshape(-1, 3 * side * side)

    def embedding(self, builder: Builder, rows: int) -> Stage:
        inputs = 3 * self.patch**2
        return builder.stage(rows, inputs, partial(dense, "v.patch_embd", inputs, self.width))

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def axial_rotary(self, base: float, first: int, second: int) -> Rotary:
        """Half of each head turns with one axis, and half with the other."""
        half = plain_frequencies(base, self.head_size // 2)
        return Rotary(np.tile(half, 2), axes=(first,) * len(half) + (second,) * len(half))

    def attention(self, rotary: Rotary | None) -> Attention:
        """For a block that has been padded."""
        return Attention(
            heads=self.heads,
            kv_heads=self.heads,
            head_size=padded(self.head_size),
            padding=-self.head_size % 32,
            scale=self.head_size**-0.5,
            rotary=rotary,
        )

    def trunk(self, builder: Builder, rows: int, rotary: Rotary | None = None) -> Stage:
        """SigLIP's blocks."""
        attention, mlp = self.attention(rotary), Mlp(self.activation, gated=False)

        def layers(model: Module, hidden: Buffer) -> Buffer:
            for block in model.at("v").blocks(self.blocks):
                block.unfuse("attn_qkv", attn_q=self.width, attn_k=self.width, attn_v=self.width)
                _unswap_mlp(block, self.width)
                pad_block(block, self.heads, np.arange(self.head_size))
                attention(block, self.norm(block, "ln1", hidden), add_to(hidden))
                mlp(block, self.norm(block, "ln2", hidden), add_to(hidden))
            return self.norm(model, "v.post_ln", hidden)

        return builder.stage(rows, self.width, layers)


def dense(
    name: str,
    inputs: int,
    outputs: int,
    model: Module,
    source: Buffer,
    activation: Activation = Activation.identity,
) -> Buffer:
    """A product in floats, as received rows need. Its weight may be a convolution's."""
    weight = model.any_shape(f"{name}.weight")
    if weight.shape[0] != outputs or np.prod(weight.shape[1:]) != inputs:
        raise ModelError(
            f"The tensor {weight.name} has the shape {weight.shape}, but the model's settings "
            f"call for ({outputs}, {inputs})."
        )

    def flattened(rows: Indices) -> Rows:
        stored = np.arange(weight.rows).reshape(outputs, -1)[rows].ravel()
        return with_padded_columns(weight.floats(stored).reshape(len(rows), inputs))

    model.put(f"{name}.weight", weight.computed((outputs, padded(inputs)), flattened))
    return linear(model, name, source, outputs, activation, exact=True)


def grouped(rows: Rows, columns: int, side: int) -> Rows:
    """From a grid's rows, line by line: each square of neighbours, with its members in turn."""
    squares = rows.reshape(-1, side, columns // side, side, rows.shape[1])
    return squares.swapaxes(1, 2).reshape(-1, side * side, rows.shape[1])


def _unswap_mlp(block: Module, width: int) -> None:
    """Older projectors have the two names the wrong way round."""
    if block.weights.is_gguf and block.any_shape("ffn_up.weight").shape[-1] != width:
        for kind in ("weight", "bias"):
            up, down = block.any_shape(f"ffn_up.{kind}"), block.any_shape(f"ffn_down.{kind}")
            block.put(f"ffn_up.{kind}", down)
            block.put(f"ffn_down.{kind}", up)


def _colours(model: Module, name: str) -> Rows:
    given = model.settings.get(f"processor.{name}", f"vision.{name}", 0.5)
    return np.broadcast_to(np.array(given, np.float32), 3)
