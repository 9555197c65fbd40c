"""Running one kernel: its inputs go in as embedding tables, and its result comes out as states."""

import gguf
import numpy as np

from sayso._kernels import Feed, Program, WeightType
from sayso.weights.codebooks import weight_type

# Where each type keeps its f16 scales. Any other bytes are valid at random.
_SCALE_OFFSETS = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}
_SCALE_OFFSETS |= {"Q3_K": (108,), "Q2_K": (80, 82), "TQ1_0": (52,), "TQ2_0": (64,)}
_SCALE_OFFSETS |= {"MXFP4": (), "IQ1_M": ()}
FLOAT_TYPES = ("F32", "F16", "BF16")


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_matrix(type, outputs, inputs, seed=0, byte=None):
    """Its bytes, and its values as the `gguf` package reads them. `byte` fills all but scales."""
    kind = gguf.GGMLQuantizationType[type]
    if type in FLOAT_TYPES:
        data = gguf.quantize(normal(seed, outputs, inputs), kind)
    else:
        group, size = gguf.GGML_QUANT_SIZES[kind]
        random = np.random.default_rng(seed)
        data = random.integers(256, size=(outputs * inputs // group, size), dtype=np.uint8)
        if byte is not None:
            data[:] = byte
        for offset in _SCALE_OFFSETS.get(type, (0,)):
            scales = random.normal(0, 0.01, (len(data), 1)).astype(np.float16)
            data[:, offset : offset + 2] = scales.view(np.uint8)
        if type == "MXFP4":  # its scale is an exponent
            data[:, 0] = random.integers(120, 132, len(data))
        if type == "IQ1_M":  # the top of its f16 is this byte's high nibble
            data[:, 55] = data[:, 55] & 0x8F | 0x20
        data = data.reshape(outputs, -1)
    data = data.view(np.uint8)
    return data.reshape(-1), gguf.dequantize(data, kind)


class Bench:
    def __init__(self, processor):
        self.program = Program(processor)

    def packed(self, type, shape, data, quantize=False):
        matrix = self.program.matrix(weight_type("Q8_0" if quantize else type), *shape)
        self.program.load(matrix, 0, WeightType[type], data)
        return matrix

    def matrix(self, values):
        return self.packed("F32", values.shape, values.reshape(-1).view(np.uint8))

    def input(self, rows):
        buffer = self.program.buffer(rows.shape[1])
        self.program.embed(self.matrix(rows), buffer)
        return buffer

    def output(self, buffer, width, blocks=1):
        self.program.emit_states(buffer)
        self.program.allocate(512, blocks)
        self._width = width

    def run(self, *feeds):
        """Each feed is (the numbers of its input rows, its first position, its other fields)."""
        states = np.empty((sum(len(feed[0]) for feed in feeds), self._width), np.float32)
        batch = [Feed(list(rows), start, len(rows), True, **more) for rows, start, more in feeds]
        self.program.run(batch, np.empty(0, np.float32), states)
        return states

    def rows(self, rows):
        return self.run((rows, 0, {}))
