"""What a list of models says of each. Its files' headers tell all of it."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass

from sayso.weights.checkpoint import Checkpoint


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    format: str
    architecture: str
    parameters: int
    weight_types: tuple[str, ...]  # of the matrices, commonest first
    file_bytes: int
    modified_at: float
    digest: str  # of the files' names, sizes and times, since reading them would take too long


def read_card(checkpoint: Checkpoint) -> Card:
    tensors, sizes = checkpoint.tensors.values(), Counter[str]()
    for tensor in tensors:
        if len(tensor.shape) > 1:
            sizes[tensor.type] += tensor.size
    stats = {file.name: file.stat() for file in checkpoint.files}
    marks = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return Card(
        format=checkpoint.format,
        architecture=checkpoint.architecture,
        parameters=sum(math.prod(tensor.shape) for tensor in tensors),
        weight_types=tuple(type for type, _ in sizes.most_common()),
        file_bytes=sum(stat.st_size for stat in stats.values()),
        modified_at=max(stat.st_mtime for stat in stats.values()),
        digest=hashlib.sha256(repr(marks).encode()).hexdigest(),
    )
