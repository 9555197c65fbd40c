"""Models as transformers saves them: config.json beside one or more safetensors files."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sayso.errors import ModelError
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.tensor import Tensor, stored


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
    """The library checks the file. We read the rows, so as never to hold a whole tensor."""
    try:
        with safe_open(path, "numpy", backend="pread"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except FileNotFoundError:
        raise ModelError(f"{path} is missing.") from None
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is cut off or damaged ({error}): download it again.") from error
    tensors = {}
    for name, entry in header.items():
        if name != "__metadata__":
            (first, end), shape = entry["data_offsets"], tuple(entry["shape"])
            tensors[name] = stored(path, start + first, end - first, name, entry["dtype"], shape)
    return tensors
