"""Llama, and Mistral, which may add a sliding window."""

import numpy as np

from sayso.models.decoder import Decoder
from sayso.weights.checkpoint import Tensor


class Llama(Decoder):
    def part(self, name: str, *shape: int) -> Tensor | None:
        tensor = super().part(name, *shape)
        if tensor and self.settings.is_gguf and (".attn_q." in name or ".attn_k." in name):
            # llama.cpp's converter interleaves the two halves of each head; the kernels do not.
            pairs = np.arange(shape[0]).reshape(-1, self.head_size // 2, 2)
            return tensor.take_rows(pairs.swapaxes(1, 2).reshape(-1))
        return tensor


class Mistral(Llama):
    def read_windows(self) -> list[int]:
        self.settings.require("layer_types", None, None)
        # To transformers, null means no window, but a missing key means this one.
        window = self.settings.size("sliding_window") if "sliding_window" in self.settings else 4096
        return [window] * self.layers
