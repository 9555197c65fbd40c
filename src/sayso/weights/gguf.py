"""GGUF files. The `gguf` package takes seconds over a large vocabulary, so we read the header."""

import math
import mmap
import re
import struct
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sayso.errors import ModelError
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.tensor import Tensor, stored

PART_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")


class _Storage(NamedTuple):
    name: str
    group: int  # weights stored together
    size: int  # their bytes


_STORAGE = {
    0: _Storage("F32", 1, 4),
    1: _Storage("F16", 1, 2),
    2: _Storage("Q4_0", 32, 18),
    3: _Storage("Q4_1", 32, 20),
    6: _Storage("Q5_0", 32, 22),
    7: _Storage("Q5_1", 32, 24),
    8: _Storage("Q8_0", 32, 34),
    10: _Storage("Q2_K", 256, 84),
    11: _Storage("Q3_K", 256, 110),
    12: _Storage("Q4_K", 256, 144),
    13: _Storage("Q5_K", 256, 176),
    14: _Storage("Q6_K", 256, 210),
    16: _Storage("IQ2_XXS", 256, 66),
    17: _Storage("IQ2_XS", 256, 74),
    18: _Storage("IQ3_XXS", 256, 98),
    19: _Storage("IQ1_S", 256, 50),
    20: _Storage("IQ4_NL", 32, 18),
    21: _Storage("IQ3_S", 256, 110),
    22: _Storage("IQ2_S", 256, 82),
    23: _Storage("IQ4_XS", 256, 136),
    26: _Storage("I32", 1, 4),
    29: _Storage("IQ1_M", 256, 56),
    30: _Storage("BF16", 1, 2),
    34: _Storage("TQ1_0", 256, 54),
    35: _Storage("TQ2_0", 256, 66),
    39: _Storage("MXFP4", 32, 17),
    40: _Storage("NVFP4", 64, 36),
    41: _Storage("Q1_0", 128, 18),
}
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")


class _Header:
    """A cursor. Reading past the end of the file raises EOFError."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.offset = 0

    def numbers(self, code: str, count: int) -> list[Any]:
        start, self.offset = self.offset, self.offset + count * struct.calcsize(f"<{code}")
        if self.offset > len(self._data):
            raise EOFError
        return list(struct.unpack_from(f"<{count}{code}", self._data, start))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def strings(self, count: int) -> list[str]:
        data, offset, end, texts = self._data, self.offset, len(self._data), []
        for _ in range(count):
            start = offset + _LENGTH.size
            if start > end or (offset := start + _LENGTH.unpack_from(data, offset)[0]) > end:
                raise EOFError
            texts.append(data[start:offset].decode(errors="replace"))
        self.offset = offset
        return texts

    def shape(self) -> tuple[int, ...]:
        if (dimensions := self.number("I")) > 4:
            raise ValueError(f"a tensor has {dimensions} dimensions")
        return tuple(reversed(self.numbers("Q", dimensions)))

    def value(self) -> Any:
        kind = self.number("I")
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        return self._values(self.number("I"), self.number("Q"))

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return self.strings(count)
        if kind not in _NUMBERS:
            raise ValueError(f"its metadata has a value of the unknown type {kind}")
        return self.numbers(_NUMBERS[kind], count)


def read_gguf(path: Path) -> Checkpoint:
    """Read a file, or all the parts of which it is the first."""
    metadata, tensors = _read_part(path)
    files = [path]
    if (count := metadata.get("split.count", 1)) not in (0, 1):
        name = PART_NAME.fullmatch(path.name)
        if not name or metadata.get("split.no") != 0 or int(name["count"]) != count:
            raise ModelError(
                f"{path} is one of {count} parts: give the first, named NAME-00001-of-N.gguf."
            )
        for number in range(2, int(name["count"]) + 1):
            files.append(path.with_name(f"{name['stem']}-{number:05}-of-{name['count']}.gguf"))
            tensors |= _read_part(files[-1])[1]
        if len(tensors) != metadata.get("split.tensors.count"):
            raise ModelError(f"The parts of {path} do not belong together.")
    return Checkpoint(
        format="gguf",
        files=tuple(files),
        architecture=str(metadata.get("general.architecture")),
        settings=metadata,
        tensors=tensors,
    )


def _read_part(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is not a GGUF file.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(path, data)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except EOFError:
        raise ModelError(f"{path} is cut off: download it again.") from None
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {error}.") from error


def _parse(path: Path, data: mmap.mmap) -> tuple[dict[str, Any], dict[str, Tensor]]:
    header = _Header(data)
    if (version := header.numbers("I", 2)[1]) not in (2, 3):
        raise ModelError(f"{path} is GGUF version {version}; sayso reads little-endian 2 and 3.")
    tensor_count, metadata_count = header.numbers("Q", 2)
    metadata = {header.strings(1)[0]: header.value() for _ in range(metadata_count)}
    entries = [
        (
            header.strings(1)[0],
            header.shape(),
            header.number("I"),
            header.number("Q"),
        )
        for _ in range(tensor_count)
    ]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(f"its alignment is {alignment!r}")
    start = header.offset + -header.offset % alignment

    tensors = {}
    following: int | None = 0  # unknown after a tensor of an unknown type
    for name, shape, kind, offset in entries:
        storage = _STORAGE.get(kind, _Storage(f"type {kind}", 1, 0))
        if name in tensors or not shape or 0 in shape or shape[-1] % storage.group:
            raise ValueError(f"the tensor {name} is repeated or has an impossible shape")
        size = math.prod(shape) // storage.group * storage.size
        # A wrong type, shape or offset shows as a gap or an overlap, which libllama refuses too.
        if following not in (offset, None):
            raise ValueError(f"the tensor {name} does not begin where the one before it ends")
        following = offset + size + -size % alignment if size else None
        if start + offset + size > len(data):
            raise EOFError
        shaped = partial(stored, path, start + offset, size, name, storage.name)
        is_blocks = len(shape) == 1 and storage.group > 1
        tensors[name] = _widened(shaped((1, *shape))) if is_blocks else shaped(shape)
    return metadata, tensors


def _widened(row: Tensor) -> Tensor:
    """A vector is read value by value, which a quantized one cannot be."""
    return row.computed(row.shape[1:], lambda values: row.floats()[0, values])
