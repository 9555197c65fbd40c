"""How a model turns its tokens' states into one embedding."""

from pathlib import Path
from typing import Literal

from sayso.errors import ModelError, UnsupportedModel
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.folder import read_json

Pooling = Literal["mean", "first", "last"]

_BY_NUMBER: dict[int, Pooling] = {0: "mean", 1: "mean", 2: "first", 3: "last"}
_BY_NAME: dict[str, Pooling] = {
    **dict.fromkeys(("mean", "mean_tokens"), "mean"),
    **dict.fromkeys(("cls", "cls_token"), "first"),
    "lasttoken": "last",
}


def read_pooling(checkpoint: Checkpoint, settings: Settings) -> Pooling:
    """A model that does not say is pooled by the mean."""
    if settings.is_gguf:
        return settings.choose(None, "pooling_type", _BY_NUMBER, 1)
    folder, pooling = checkpoint.files[0].parent, _BY_NUMBER[1]
    for module in read_json(folder / "modules.json", list):
        if not isinstance(module, dict):
            raise ModelError(f"{folder / 'modules.json'} must list JSON objects.")
        kind = str(module.get("type")).rpartition(".")[2]
        if kind == "Pooling":
            pooling = _named(folder / Path(str(module.get("path"))).name / "config.json")
        elif kind not in ("Transformer", "Normalize"):
            raise UnsupportedModel(f"The sentence-transformers module {kind} is not supported.")
    return pooling


def _named(path: Path) -> Pooling:
    config, prefix = read_json(path), "pooling_mode_"
    flagged = [key.removeprefix(prefix) for key in config if key.startswith(prefix) and config[key]]
    name = str(config.get("pooling_mode") or " and ".join(flagged))
    if name not in _BY_NAME:
        raise UnsupportedModel(
            f"The pooling in {path} is {name or 'missing'}; it is not supported."
        )
    return _BY_NAME[name]
