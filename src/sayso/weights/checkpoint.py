"""What a model's files hold, whichever format they are in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sayso.weights.tensor import Tensor


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    format: Literal["gguf", "safetensors"]
    files: tuple[Path, ...]
    architecture: str
    settings: Mapping[str, Any]  # config.json, or the GGUF metadata
    tensors: Mapping[str, Tensor]
