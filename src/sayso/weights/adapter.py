"""LoRA adapters, as PEFT saves them and as llama.cpp's converter writes them."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sayso.errors import ModelError
from sayso.weights.folder import read_json, read_tensors
from sayso.weights.gguf import read_gguf
from sayso.weights.tensor import Tensor

PEFT_CONFIG, PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_PEFT_NAME = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?:embedding_)?(?P<half>[AB])(?:\.weight)?"
)
_GGUF_NAME = re.compile(r"(?P<module>.+)\.weight\.lora_(?P<half>[ab])")
# Each makes it more than a sum of the model's matrix and a product of two.
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "arrow_config"),
    *("layer_replication", "target_parameters"),
)
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class LowRank(NamedTuple):
    """scale * up @ down is added to a matrix."""

    down: Tensor  # [rank, inputs]. The inputs of an embedding table are its tokens
    up: Tensor  # [outputs, rank]
    scale: float


@dataclass(frozen=True, slots=True, kw_only=True)
class AdapterFile:
    path: Path  # of its tensors
    architecture: str | None  # which only GGUF has
    updates: Mapping[str, LowRank]  # by the name of the matrix, in its own format

    @property
    def is_gguf(self) -> bool:
        return self.architecture is not None

    def digest(self) -> str:
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr([update.scale for update in self.updates.values()]).encode())
        return digest.hexdigest()


def read_adapter(path: Path) -> AdapterFile:
    if not path.exists():
        raise ModelError(f"There is no file or folder {path}.")
    if path.name in (PEFT_CONFIG, PEFT_WEIGHTS):
        path = path.parent
    if path.is_dir():
        return _read_peft(path)
    if path.suffix in (".safetensors", ".st", ".bin", ".pth"):
        raise ModelError(f"{path} is neither GGUF nor a folder with {PEFT_CONFIG}.")
    return _read_gguf(path)


def _read_peft(folder: Path) -> AdapterFile:
    if not (config := read_json(folder / PEFT_CONFIG)):
        raise ModelError(f"{folder} has no {PEFT_CONFIG}.")
    if not (path := folder / PEFT_WEIGHTS).exists():
        raise ModelError(f"{folder} has no {PEFT_WEIGHTS}; sayso never reads pickles.")
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise ModelError(f"Its peft_type is {kind!r}, and only LORA is supported.")
    if variant := next(filter(config.get, _VARIANTS), None):
        raise ModelError(f"It has {variant}, which is not supported: merge it into the model.")
    if str(start := config.get("init_lora_weights")).startswith(_CHANGING_THE_BASE):
        raise ModelError(
            f"Its init_lora_weights is {start!r}, which changes the model's own weights: have "
            "PEFT save it as plain LoRA, or merge it into the model."
        )
    # Beside an adapter of the embeddings, PEFT saves a copy of the model's own, untrained.
    tensors = {n: t for n, t in read_tensors(path).items() if ".base_layer." not in n}
    updates = {}
    for module, (down, up) in _pairs(tensors, _PEFT_NAME).items():
        rank = up.shape[1]
        divisor = math.sqrt(rank) if config.get("use_rslora") else rank
        updates[f"{module}.weight"] = _low_rank(down, up, _peft_alpha(config, module) / divisor)
    return AdapterFile(path=path, architecture=None, updates=updates)


def _peft_alpha(config: Mapping[str, Any], module: str) -> float:
    try:
        for pattern, alpha in (config.get("alpha_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return _number(alpha, "alpha_pattern")
    except (AttributeError, re.error):
        raise ModelError("Its alpha_pattern must map regular expressions to numbers.") from None
    return _number(config.get("lora_alpha", 8), "lora_alpha")


def _read_gguf(path: Path) -> AdapterFile:
    checkpoint = read_gguf(path)
    settings = checkpoint.settings
    if (settings.get("general.type"), settings.get("adapter.type")) != ("adapter", "lora"):
        raise ModelError(f"{path} is not a LoRA adapter: its adapter.type is not 'lora'.")
    if settings.get("adapter.alora.invocation_tokens"):
        raise ModelError("It has adapter.alora.invocation_tokens, which is not supported.")
    alpha = _number(settings.get("adapter.lora.alpha", 0), "adapter.lora.alpha")
    updates = {}
    for module, (down, up) in _pairs(checkpoint.tensors, _GGUF_NAME).items():
        down = down.transposed() if module == "token_embd" else down
        updates[f"{module}.weight"] = _low_rank(down, up, alpha / up.shape[1] if alpha else 1)
    return AdapterFile(path=path, architecture=checkpoint.architecture, updates=updates)


def _pairs(tensors: Mapping[str, Tensor], form: re.Pattern[str]) -> dict[str, list[Tensor]]:
    """A and then B, by their module."""
    halves: dict[str, dict[str, Tensor]] = {}
    for name, tensor in sorted(tensors.items()):
        if not (parts := form.fullmatch(name)):
            raise ModelError(
                f"The tensor {name} is not half of a LoRA pair, and sayso applies nothing else: "
                "merge the adapter into the model."
            )
        if len(tensor.shape) != 2 or not tensor.size:
            raise ModelError(f"The tensor {name} has the shape {tensor.shape}, not a matrix's.")
        halves.setdefault(parts["module"], {})[parts["half"]] = tensor
    if not halves:
        raise ModelError("It has no tensors.")
    pairs = {module: list(pair.values()) for module, pair in halves.items()}
    if lone := next((pair[0] for pair in pairs.values() if len(pair) < 2), None):
        raise ModelError(f"The tensor {lone.name} lacks the other half of its pair.")
    return pairs


def _low_rank(down: Tensor, up: Tensor, scale: float) -> LowRank:
    if down.shape[0] != up.shape[1]:
        raise ModelError(f"The tensors {down.name} and {up.name} differ in rank.")
    return LowRank(down, up, scale)


def _number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e30:
        raise ModelError(f"Its {name} is {value!r}, which is not a usable number.")
    return float(value)
