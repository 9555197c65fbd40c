"""A checkpoint's tensors, under GGUF's names whichever format they came in."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sayso._kernels import WeightType
from sayso.errors import ModelError, UnsupportedModel
from sayso.weights.tensor import FLOAT_TYPES, Bytes, Indices, Tensor

_WRAPPERS = re.compile(
    r"^(language_model\.)?"
    r"(model\.|transformer\.|bert\.|roberta\.|backbone\.)?(language_model\.|text_model\.)?"
)
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")


class Weights:
    """It notes which tensors are read, since one that is not would be a part left out."""

    def __init__(self, tensors: Mapping[str, Tensor], is_gguf: bool) -> None:
        self.is_gguf = is_gguf
        self.ignored: set[str] = set()  # the patterns
        self._tensors = dict(tensors)
        self._unread = set(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def names(self) -> list[str]:
        return list(self._tensors)

    def rename(self, names: Mapping[str, str]) -> None:
        """`names` has ours by the file's, for modules or whole tensors, with {} for numbers."""
        renamed = {name: _renamed(name, names) for name in self._tensors}
        self._tensors = {renamed[name]: tensor for name, tensor in self._tensors.items()}
        self._unread = {renamed[name] for name in self._unread}

    def ignore(self, pattern: str) -> None:
        """For what has no bearing on the next token, such as a vision tower."""
        self.ignored.add(pattern)
        self._unread = {name for name in self._unread if not re.search(pattern, name)}

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        """A dimension given as None may have any size."""
        tensor = self.any_shape(name)
        if len(shape) != len(tensor.shape) or any(
            wanted not in (None, actual) for wanted, actual in zip(shape, tensor.shape, strict=True)
        ):
            raise ModelError(
                f"The tensor {tensor.name} has the shape {tensor.shape}, but the model's settings "
                f"call for ({', '.join(str(size or 'any') for size in shape)})."
            )
        return tensor

    def raw(self, name: str) -> Tensor:
        """Of any type, even one that the kernels cannot read."""
        if name not in self._tensors:
            raise ModelError(f"The model has no tensor for {name}.")
        self._unread.discard(name)
        return self._tensors[name]

    def any_shape(self, name: str) -> Tensor:
        tensor = self.raw(name)
        if tensor.type not in WeightType.__members__:
            raise UnsupportedModel(f"The weight type {tensor.type} is not supported.")
        if not tensor.size:
            raise ModelError(f"The tensor {tensor.name} is empty.")
        return tensor

    def put(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor
        self._unread.add(name)

    def unfuse(self, name: str, parts: Mapping[str, int], groups: int = 1) -> None:
        """Divide a tensor's rows, which are `groups` times so many rows of each part in turn."""
        fused = self.any_shape(name)
        if fused.rows != groups * sum(parts.values()):
            raise ModelError(
                f"The tensor {fused.name} has the shape {fused.shape}, but the model's settings "
                f"call for {groups * sum(parts.values())} rows."
            )
        del self._tensors[name]
        rows = np.arange(fused.rows).reshape(groups, -1)
        ends = np.cumsum(list(parts.values()))[:-1]
        for part, taken in zip(parts, np.split(rows, ends, axis=1), strict=True):
            self.put(part, fused.take_rows(taken.reshape(-1)))

    def first_unread(self) -> Tensor | None:
        return self._tensors[min(self._unread)] if self._unread else None

    def refuse_unread(self) -> None:
        if tensor := self.first_unread():
            raise UnsupportedModel(f"The model has a part that is not supported: {tensor.name}.")


def each_transposed(tensor: Tensor, count: int) -> Tensor:
    """For one whose rows are `count` matrices in turn. It keeps its type."""
    if tensor.type not in FLOAT_TYPES:
        raise UnsupportedModel(f"The tensor {tensor.name} is {tensor.type}; it must be a float.")
    height, width = tensor.rows // count, tensor.shape[-1]

    def read(rows: Indices) -> Bytes:
        numbers, columns = np.divmod(rows, width)
        taken = np.empty((len(rows), height), FLOAT_TYPES[tensor.type])
        for number in np.unique(numbers):
            matrix = tensor.read(number * height + np.arange(height)).view(taken.dtype)
            taken[numbers == number] = matrix[:, columns[numbers == number]].T
        return taken.view(np.uint8)

    return replace(tensor, shape=(count, width, height), read=read)


def _renamed(name: str, names: Mapping[str, str]) -> str:
    bare = _WRAPPERS.sub("", name)
    pattern, numbers = _NUMBER.sub("{}", bare), _NUMBER.findall(bare)
    module, _, parameter = pattern.rpartition(".")
    if pattern in names:
        return names[pattern].format(*numbers)
    return f"{names[module].format(*numbers)}.{parameter}" if module in names else name
