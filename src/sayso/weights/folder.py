"""Models as transformers saves them: config.json beside one or more safetensors files."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from sayso.errors import ModelError
from sayso.weights.checkpoint import FLOAT_TYPES, Checkpoint, Tensor


def read_json(path: Path, kind: type[dict[str, Any]] | type[list[Any]] = dict) -> Any:
    """A settings file of a model. One that does not exist has no settings."""
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Cannot read {path}: {error}.") from error
    if not isinstance(settings, kind):
        raise ModelError(f"{path} must hold a JSON {'object' if kind is dict else 'array'}.")
    return settings


def read_folder(folder: Path) -> Checkpoint:
    if not (files := _weight_files(folder)):
        raise ModelError(
            f"{folder} has no model.safetensors; sayso reads safetensors and GGUF, never pickles."
        )
    if not (config := read_json(folder / "config.json")):
        raise ModelError(f"{folder} has no config.json.")
    return Checkpoint(
        format="safetensors",
        files=tuple(files),
        architecture=str(config.get("model_type")),
        settings=config,
        tensors={name: tensor for file in files for name, tensor in read_tensors(file).items()},
    )


def _weight_files(folder: Path) -> list[Path]:
    """As in transformers, the whole file goes before any shards or variants beside it."""
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if not (index := folder / "model.safetensors.index.json").exists():
        return sorted(folder.glob("model*.safetensors"))
    if not isinstance(shards := read_json(index).get("weight_map"), dict):
        raise ModelError(f"{index} has no weight_map.")
    return sorted({folder / Path(str(name)).name for name in shards.values()})


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        file: Any = safe_open(path, "numpy", backend="pread")
    except FileNotFoundError:
        raise ModelError(f"{path} is missing.") from None
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is cut off or damaged ({error}): download it again.") from error
    return {name: _describe(file, name) for name in file.offset_keys()}


def _describe(file: Any, name: str) -> Tensor:
    def read() -> NDArray[np.uint8]:
        # This teaches NumPy bfloat16. It takes most of a second, which GGUF files need not wait.
        import ml_dtypes  # noqa: F401

        return np.asarray(file.get_tensor(name)).reshape(-1).view(np.uint8)

    view = file.get_slice(name)
    type, shape = view.get_dtype(), tuple(view.get_shape())
    item_size = np.dtype(FLOAT_TYPES.get(type, np.uint8)).itemsize
    return Tensor(name, type, shape, math.prod(shape) * item_size, read)
