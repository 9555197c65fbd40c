"""RWKV models in one safetensors file with no config, as ai00 has them."""

from collections.abc import Mapping
from pathlib import Path

from sayso.errors import ModelError
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.tensor import Tensor

_FIRST_TO_HAVE = {7: ["r_k"], 6: ["time_mix_x", "time_maa_x"], 5: ["ln_x.weight"]}


def is_rwkv(tensors: Mapping[str, Tensor]) -> bool:
    return "blocks.0.att.key.weight" in tensors


def rwkv_checkpoint(path: Path, tensors: Mapping[str, Tensor]) -> Checkpoint:
    def has(*names: str) -> bool:
        return any(f"blocks.0.att.{name}" in tensors for name in names)

    version = next((version for version, names in _FIRST_TO_HAVE.items() if has(*names)), 4)
    if version in (5, 6):
        raise ModelError(
            f"{path} is RWKV-{version}, and sayso's kernels run versions 4 and 7: use a GGUF "
            "file of it, with --runtime llamacpp."
        )
    return Checkpoint(
        format="safetensors",
        files=(path,),
        architecture=f"rwkv{version}",
        settings={},
        tensors=tensors,
    )
