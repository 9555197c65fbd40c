"""From what the user typed to a checkpoint."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sayso.errors import ModelError
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.folder import read_folder, read_tensors
from sayso.weights.gguf import PART_NAME, read_gguf
from sayso.weights.rwkv_file import is_rwkv, rwkv_checkpoint

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(:(?P<quantization>[\w./-]+))?")


class Located(NamedTuple):
    name: str
    checkpoint: Checkpoint


def locate(model: str | PathLike[str]) -> Located:
    """`model` is a GGUF file, a folder, or a hub id with an optional `:QUANTIZATION`."""
    path = Path(model).expanduser()
    if path.exists():
        part = PART_NAME.fullmatch(path.name)
        name = part["stem"] if part else path.stem if path.is_file() else path.resolve().name
        return Located(name, _read(path))
    hub_id = _HUB_ID.fullmatch(str(model))
    if not hub_id or hub_id["repository"].endswith((".gguf", ".safetensors", ".st")):
        raise ModelError(f"There is no file or folder {model}, and a hub id looks like owner/name.")
    # The hub's client takes longer to import than a small local model takes to load.
    from sayso.weights.hub import fetch

    return Located(hub_id[0], _read(fetch(hub_id["repository"], hub_id["quantization"])))


def _read(path: Path) -> Checkpoint:
    if path.is_dir():
        return read_folder(path)
    if path.suffix not in (".safetensors", ".st"):
        return read_gguf(path)
    if is_rwkv(tensors := read_tensors(path)):
        return rwkv_checkpoint(path, tensors)
    checkpoint = read_folder(path.parent)
    if path not in checkpoint.files:
        raise ModelError(
            f"{path} is not part of the model in its folder: name it model.safetensors, in a "
            "folder with its own config.json."
        )
    return checkpoint
