"""A name for everything that decides a reply, beside the request."""

import hashlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sayso.loading.plan import Started
from sayso.loading.settings import LoadSettings
from sayso.weights.checkpoint import Checkpoint

_BESIDE_A_TOKENIZER = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
)
_ROWS_OF_EACH_TENSOR = 4


def fingerprint(
    checkpoint: Checkpoint,
    started: Started,
    settings: LoadSettings,
    templates: Mapping[str, str],
    request_defaults: Mapping[str, Any],
) -> str:
    """Names, paths, threads and memory change no reply, so they are no part of it."""
    vision = started.vision_source
    choices = (
        sorted(checkpoint.settings.items()),
        sorted(templates.items()),
        sorted(request_defaults.items()),
        settings.chat_defaults(),
        settings.token_healing,
        settings.smartcontext,
        started.runtime.traits.context_size,
        started.was_quantized,
        started.readout,
        started.gpu_layers,
        *(vision.facts if vision else ()),
        *((adapter.digest, adapter.scale) for adapter in started.adapters),
    )
    digest = hashlib.sha256(repr(choices).encode())
    for path in _vocabulary_files(checkpoint, settings.tokenizer):
        digest.update(path.read_bytes() if path.is_file() else b"\0")
    for sample in chain(_samples(checkpoint), _samples(vision.checkpoint) if vision else ()):
        digest.update(sample)
    return f"sayso-{version('sayso')}-{started.kernels.split()[0]}-{digest.hexdigest()[:12]}"


def _vocabulary_files(checkpoint: Checkpoint, own: Path | None) -> list[Path]:
    if own is None and checkpoint.format == "gguf":
        return []  # it is in the metadata
    tokenizer = own or checkpoint.files[0].with_name("tokenizer.json")
    return [tokenizer, *map(tokenizer.with_name, _BESIDE_A_TOKENIZER)]


def _samples(checkpoint: Checkpoint) -> Iterator[bytes]:
    """Hashing the files whole would take longer than loading them."""
    for name, tensor in sorted(checkpoint.tensors.items()):
        yield f"{name} {tensor.type} {tensor.shape}".encode()
        if tensor.size:
            count = tensor.rows if len(tensor.shape) < 2 else _ROWS_OF_EACH_TENSOR
            yield tensor.read(np.arange(count) * tensor.rows // count).tobytes()
