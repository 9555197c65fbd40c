"""GPT-2: learned positions, layer norms, and biases everywhere."""

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.network import ACTIVATIONS, Builder, Network, Weights
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint, Tensor

_NAMES = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "output_norm": "ln_f",
    "output": "lm_head",
    "blk.{}.attn_norm": "h.{}.ln_1",
    "blk.{}.attn_qkv": "h.{}.attn.c_attn",
    "blk.{}.attn_output": "h.{}.attn.c_proj",
    "blk.{}.ffn_norm": "h.{}.ln_2",
    "blk.{}.ffn_up": "h.{}.mlp.c_fc",
    "blk.{}.ffn_down": "h.{}.mlp.c_proj",
}


class Gpt2:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.is_gguf = settings.is_gguf
        self.weights = Weights(checkpoint, _NAMES, unused=r"\.attn\.(masked_)?bias$")
        self.layers = settings.count("n_layer", "block_count")
        self.width = settings.count("n_embd", "embedding_length")
        self.heads = settings.count("n_head", "attention.head_count")
        if self.width % self.heads:
            raise ModelError(f"A width of {self.width} does not divide into {self.heads} heads.")
        self.inner = settings.count("n_inner", "feed_forward_length", 4 * self.width)
        self.context = settings.count("n_positions", "context_length")
        self.epsilon = settings.number("layer_norm_epsilon", "attention.layer_norm_epsilon", 1e-5)
        self.activation = settings.choose("activation_function", None, ACTIVATIONS, "gelu_new")
        settings.require("is_causal", "attention.causal", True)
        settings.require("scale_attn_weights", None, True)
        settings.require("scale_attn_by_inverse_layer_idx", None, False)
        self.embeddings = self.weights.tensor("token_embd.weight", None, self.width)

    def network(self) -> Network:
        return Network(
            vocabulary_size=self.embeddings.shape[0],
            width=self.width,
            layers=self.layers,
            kv_width=self.width,
            trained_context=self.context,
            weights=self.weights,
            build=self.build,
        )

    def build(self, builder: Builder) -> None:
        program, weights, width = builder.program, self.weights, self.width
        hidden, normed, query, key, value, attended = (program.buffer(width) for _ in range(6))
        inner = program.buffer(self.inner)

        def normalize(name: str) -> None:
            scale, bias = (weights.vector(f"{name}.{part}", width) for part in ("weight", "bias"))
            program.normalize(hidden, normed, scale, bias, self.epsilon, centre=True)

        def linear(
            name: str, outputs: int, inputs: int, rows: slice = slice(None)
        ) -> tuple[int, NDArray[np.float32]]:
            if self.is_gguf:
                weight = weights.tensor(f"{name}.weight", outputs, inputs)
            else:
                weight = weights.tensor(f"{name}.weight", inputs, outputs).transposed()
            bias = weights.vector(f"{name}.bias", outputs)
            return builder.matrix(weight.take_rows(np.arange(outputs)[rows])), bias[rows]

        def vocabulary_matrix(tensor: Tensor) -> int:
            # A few huge values in the last state would magnify the rounding of Q8_0.
            return builder.exact_matrix(
                tensor.with_floats(tensor.floats(), "F16") if builder.quantize else tensor
            )

        table = vocabulary_matrix(self.embeddings)
        positions = builder.exact_matrix(
            weights.tensor("position_embd.weight", self.context, width)
        )
        program.embed(table, hidden)
        program.embed(positions, hidden, by_position=True, accumulate=True)
        for layer in range(self.layers):
            block = f"blk.{layer}"
            normalize(f"{block}.attn_norm")
            for third, out in enumerate((query, key, value)):
                rows = slice(third * width, (third + 1) * width)
                program.project(normed, out, *linear(f"{block}.attn_qkv", 3 * width, width, rows))
            scale = (width // self.heads) ** -0.5
            program.attend(query, key, value, attended, self.heads, self.heads, scale)
            output = linear(f"{block}.attn_output", width, width)
            program.project(attended, hidden, *output, accumulate=True)
            if layer == self.layers - 1:
                program.keep_outputs(hidden)

            normalize(f"{block}.ffn_norm")
            up = linear(f"{block}.ffn_up", self.inner, width)
            program.project(normed, inner, *up, self.activation)
            down = linear(f"{block}.ffn_down", width, self.inner)
            program.project(inner, hidden, *down, accumulate=True)

        normalize("output_norm")
        program.emit_states(normed)
        if "output.weight" in weights:
            table = vocabulary_matrix(weights.tensor("output.weight", *self.embeddings.shape))
        program.project(normed, None, table)
