"""RWKV-7: each head keeps a matrix that decays, is partly erased, and is written by every token."""

import re

import numpy as np
from numpy.typing import NDArray

from sayso._kernels import Activation, Recurrent
from sayso.errors import UnsupportedModel
from sayso.models.rwkv import Rwkv
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint, Tensor

_HEAD_SIZE = 64
_GGUF_NAMES = {
    r"token_embd\.": "emb.",
    r"token_embd_norm\.": "blocks.0.ln0.",
    r"output_norm\.": "ln_out.",
    r"output\.": "head.",
    r"blk\.(\d+)\.attn_norm\.": r"blocks.\1.ln1.",
    r"blk\.(\d+)\.attn_norm_2\.": r"blocks.\1.ln2.",
    r"blk\.(\d+)\.time_mix_ln\.": r"blocks.\1.att.ln_x.",
    r"blk\.(\d+)\.time_mix_(key|value|receptance|output)\.": r"blocks.\1.att.\2.",
    r"blk\.(\d+)\.time_mix_(\w+)\.weight": r"blocks.\1.att.\2",
    r"blk\.(\d+)\.channel_mix_lerp_k\.weight": r"blocks.\1.ffn.x_k",
    r"blk\.(\d+)\.channel_mix_": r"blocks.\1.ffn.",
}
# What the tensors' shapes repeat.
_GGUF_SHAPES = (
    *("context_length", "embedding_length", "block_count", "attention.decay_lora_rank"),
    *("attention.iclr_lora_rank", "attention.value_residual_mix_lora_rank"),
    "attention.gate_lora_rank",
)


class Rwkv7(Rwkv):
    unused = r"blocks\.0\.att\.v[012]$"  # the first layer has no earlier value to mix in

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        for key in _GGUF_SHAPES:
            settings.get(None, key)
        settings.require(None, "wkv.head_size", _HEAD_SIZE)
        bonus = self.weights.any_shape("blocks.0.att.r_k")
        if not settings.is_gguf and bonus.shape[-1:] != (_HEAD_SIZE,):
            raise UnsupportedModel(f"RWKV-7 is supported with heads of size {_HEAD_SIZE} only.")

    def own_name(self, name: str) -> str:
        for pattern, own in _GGUF_NAMES.items():
            if match := re.match(pattern, name):
                return match.expand(own) + name[match.end() :]
        return name

    def build_layers(self) -> None:
        program, hidden = self.program, self.hidden
        shifted = dict(zip("rwkvag", self.buffers(6), strict=True))
        receptance, key, later_value, first_value, mixed = self.buffers(5)
        # Four small two-step networks: the decay, the learning rate, the gate and the value's mix.
        outputs = dict(zip("wagv", self.buffers(4), strict=True))
        middles: dict[tuple[str, int], int] = {}
        first_steps = {"w": Activation.tanh, "g": Activation.sigmoid}
        inner = program.buffer(self.inner)

        for layer in range(self.layers):
            att, ffn = f"blocks.{layer}.att", f"blocks.{layer}.ffn"
            self.normalize(f"blocks.{layer}.ln1", self.normed)
            program.recur(Recurrent.shift, [self.normed], list(shifted.values()), self._shares(att))
            value = later_value if layer else first_value
            program.project(shifted["r"], receptance, self.matrix(f"{att}.receptance"))
            program.project(shifted["k"], key, self.matrix(f"{att}.key"))
            program.project(shifted["v"], value, self.matrix(f"{att}.value"))

            small = {
                letter: self._low_rank(f"{att}.{letter}") for letter in "wagv"[: 3 + bool(layer)]
            }
            for letter, (down, _) in small.items():
                if (letter, rank := down.shape[0]) not in middles:
                    middles[letter, rank] = program.buffer(rank)
                activation = first_steps.get(letter, Activation.identity)
                weight = self.builder.exact_matrix(down)
                program.project(shifted[letter], middles[letter, rank], weight, None, activation)
            for letter, (down, up) in small.items():
                bias = None if letter == "g" else self.vectors(f"{att}.{letter}0")
                activation = Activation.identity if letter == "g" else Activation.sigmoid
                middle, weight = middles[letter, down.shape[0]], self.builder.exact_matrix(up)
                program.project(middle, outputs[letter], weight, bias, activation)

            inputs = [receptance, key, value, outputs["g"], outputs["w"], outputs["a"]]
            inputs += [first_value, outputs["v"]] if layer else []
            names = ("k_k", "k_a", "r_k", "ln_x.weight", "ln_x.bias")
            parameters = self.vectors(*(f"{att}.{name}" for name in names))
            program.recur(Recurrent.wkv7, inputs, [mixed], parameters)
            program.project(mixed, hidden, self.matrix(f"{att}.output"), accumulate=True)

            self.normalize(f"blocks.{layer}.ln2", self.normed)
            program.recur(
                Recurrent.shift, [self.normed], [shifted["k"]], self.vectors(f"{ffn}.x_k")
            )
            widen = self.matrix(f"{ffn}.key", self.inner)
            program.project(shifted["k"], inner, widen, None, Activation.relu_squared)
            narrow = self.matrix(f"{ffn}.value", inputs=self.inner)
            program.project(inner, hidden, narrow, accumulate=True)

    def _shares(self, att: str) -> NDArray[np.float32]:
        if f"{att}.lerp_fused" in self.weights:
            return self.vectors(f"{att}.lerp_fused", count=6)
        return self.vectors(*(f"{att}.x_{letter}" for letter in "rwkvag"))

    def _low_rank(self, name: str) -> tuple[Tensor, Tensor]:
        """Training stores these with their inputs first; ai00's converter and GGUF's do not."""
        down, up = (self.weights.tensor(f"{name}{step}", None, None) for step in "12")
        # The gate's can be square, so the decay's, which is narrow, tells for them all.
        inputs_last = self.weights.any_shape("blocks.0.att.w1").shape[-1] == self.width
        return (down, up) if inputs_last else (down.transposed(), up.transposed())
