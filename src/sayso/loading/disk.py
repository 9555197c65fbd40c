"""Where a model's prefixes are stored, and under which identity."""

import platform
from importlib import import_module
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from sayso.cache.disk.entry import VERSION
from sayso.cache.disk.folder import FULL, Folder
from sayso.errors import ModelError
from sayso.loading.settings import LoadSettings
from sayso.loading.vision import VisionSource
from sayso.models.graph import Graph
from sayso.runtimes.processor import instruction_set
from sayso.weights.checkpoint import Checkpoint

_USUAL_BYTES = 10 << 30
_BYTES_AT_ONCE = 1 << 20
_PACKAGES_THAT_DESCRIBE = ("models", "weights", "images")


def cache_folder(settings: LoadSettings) -> Folder | None:
    """A folder that can never work is a mistake, but a full disk may pass."""
    if settings.cache_dir is None:
        return None
    folder = Folder(settings.cache_dir, settings.cache_dir_size or _USUAL_BYTES)
    try:
        folder.create()
    except OSError as error:
        if error.errno not in FULL:
            raise ModelError(
                f"Cannot keep a cache in {settings.cache_dir}: {error.strerror}."
            ) from error
    return folder


def identity(checkpoint: Checkpoint, graph: Graph, vision: VisionSource | None) -> bytes:
    """Everything that decides the bits of a page or a state, beside the tokens and the salt.

    The fingerprint will not do. It only samples the weights, and a fine-tune may change few rows.
    And it has the template and the defaults, whose change should cost no prefix.
    """
    package = Path(__file__).parents[1]
    code = [path for name in _PACKAGES_THAT_DESCRIBE for path in (package / name).rglob("*.py")]
    code.append(Path(str(import_module("sayso._kernels").__file__)))
    files = (*checkpoint.files, *(vision.checkpoint.files if vision else ()))
    facts = (
        VERSION,
        [_digest(path) for path in dict.fromkeys(files)],
        vision and vision.facts,
        sorted(checkpoint.settings.items()) if checkpoint.format != "gguf" else (),
        graph.quantizes,
        graph.context_size,  # some rotary scalings follow it
        instruction_set(),
        sorted(map(_digest, code)),
        (np.__version__, platform.libc_ver()),  # which compute the rotary angles
    )
    return repr(facts).encode()


def _digest(path: Path) -> str:
    digest, buffer = xxh3_128(), memoryview(bytearray(_BYTES_AT_ONCE))
    try:
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                digest.update(buffer[:count])
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    return digest.hexdigest()
