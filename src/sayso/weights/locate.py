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

_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([\w./-]+))?(?:@(\w[\w./-]*))?")
_HOST = re.compile(r"\A(https://)?(hf|huggingface)\.co/")


class HubId(NamedTuple):
    repository: str
    quantization: str | None
    revision: str | None

    @staticmethod
    def read(text: str) -> "HubId | None":
        """From `owner/name[:QUANTIZATION][@REVISION]`."""
        parts = _HUB_ID.fullmatch(without_host(text).removesuffix(":latest"))
        if not parts or parts[1].endswith((".gguf", ".safetensors", ".st")) or ".." in text:
            return None
        return HubId(*parts.groups())

    def __str__(self) -> str:
        marked = zip(("", ":", "@"), self, strict=True)
        return "".join(mark + part for mark, part in marked if part)


class Found(NamedTuple):
    names: tuple[str, ...]  # that in replies, and then others that requests may use
    path: Path


class Located(NamedTuple):
    name: str
    checkpoint: Checkpoint


def without_host(name: str) -> str:
    """Ollama's clients write `hf.co/` before a hub id."""
    return _HOST.sub("", name)


def find(model: str | PathLike[str] | Found, with_projector: bool = False) -> Found:
    """`model` is a GGUF file, a folder, or a hub id, which is downloaded."""
    if isinstance(model, Found):
        return model
    path = Path(model).expanduser()
    if path.exists():
        part = PART_NAME.fullmatch(path.name)
        name = part["stem"] if part else path.stem if path.is_file() else path.resolve().name
        return Found((name,), path)
    if not (hub_id := HubId.read(str(model))):
        raise ModelError(f"There is no file or folder {model}, and a hub id looks like owner/name.")
    # The hub's client takes longer to import than a small local model takes to load.
    from sayso.weights.hub import fetch

    return Found((str(hub_id),), fetch(*hub_id, with_projector=with_projector))


def locate(model: str | PathLike[str] | Found) -> Located:
    names, path = find(model)
    return Located(names[0], read_checkpoint(path))


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.exists():
        raise ModelError(f"{path} is missing.")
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
