"""GGUF metadata outside the architecture's own, which no family's file reads."""

import logging

from sayso.errors import UnsupportedModel
from sayso.weights.checkpoint import Checkpoint

_log = logging.getLogger("sayso")

_DESCRIPTIVE = ("general.", "tokenizer.", "split.", "quantize.", "training.")
_CHANGING_THE_MATHS = ("prism.",)


def check_metadata(checkpoint: Checkpoint) -> None:
    """Before a runtime is chosen, since a libllama that is older than a key ignores it too."""
    if checkpoint.format != "gguf":
        return
    if (kind := checkpoint.settings.get("general.type")) in ("adapter", "imatrix", "mmproj"):
        how = {"adapter": ", with --lora", "mmproj": ", with --mmproj"}.get(kind, "")
        raise UnsupportedModel(f"general.type is {kind!r}: the file goes beside a model{how}.")
    known = (*_DESCRIPTIVE, f"{checkpoint.architecture}.")
    foreign = sorted(key for key in checkpoint.settings if not key.startswith(known))
    if changing := [key for key in foreign if key.startswith(_CHANGING_THE_MATHS)]:
        raise UnsupportedModel(
            f"{changing[0]} changes how the weights are computed, and is not supported."
        )
    if foreign:  # most often the note of whoever converted the file
        groups = ", ".join(dict.fromkeys(key.partition(".")[0] for key in foreign))
        _log.warning("The file has metadata that sayso does not act on, under %.200r.", groups)
