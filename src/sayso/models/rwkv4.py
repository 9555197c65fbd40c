"""RWKV-4: each channel keeps a decaying, weighted mean of the values that it has seen."""

import numpy as np

from sayso._kernels import Activation, Recurrent
from sayso.models.rwkv import Rwkv


class Rwkv4(Rwkv):
    def build_layers(self) -> None:
        program, hidden = self.program, self.hidden
        for_receptance, for_key, for_value, receptance, key, value, mixed = self.buffers(7)
        inner = program.buffer(self.inner)

        def shift(block: str, letters: str, outputs: list[int]) -> None:
            # These files give the share of the present token; the kernel takes the previous one's.
            shares = self.vectors(*(f"{block}.time_mix_{letter}" for letter in letters))
            program.recur(Recurrent.shift, [self.normed], outputs, 1 - shares)

        for layer in range(self.layers):
            att, ffn = f"blocks.{layer}.att", f"blocks.{layer}.ffn"
            self.normalize(f"blocks.{layer}.ln1", self.normed)
            shift(att, "rkv", [for_receptance, for_key, for_value])
            program.project(for_receptance, receptance, self.matrix(f"{att}.receptance"))
            program.project(for_key, key, self.matrix(f"{att}.key"))
            program.project(for_value, value, self.matrix(f"{att}.value"))
            decay = -np.exp(self.vectors(f"{att}.time_decay"))
            parameters = np.concatenate([decay, self.vectors(f"{att}.time_first")])
            program.recur(Recurrent.wkv4, [receptance, key, value], [mixed], parameters)
            program.project(mixed, hidden, self.matrix(f"{att}.output"), accumulate=True)

            self.normalize(f"blocks.{layer}.ln2", self.normed)
            shift(ffn, "rk", [for_receptance, for_key])
            gate, up = self.matrix(f"{ffn}.receptance"), self.matrix(f"{ffn}.key", self.inner)
            program.project(for_receptance, receptance, gate, None, Activation.sigmoid)
            program.project(for_key, inner, up, None, Activation.relu_squared)
            down = self.matrix(f"{ffn}.value", inputs=self.inner)
            program.project(inner, hidden, down, gate=receptance, accumulate=True)
