"""Finding the vocabulary that goes with a checkpoint."""

from pathlib import Path

from sayso.errors import ModelError
from sayso.text.folder_vocabulary import read_folder_vocabulary
from sayso.text.gguf_vocabulary import read_gguf_vocabulary, read_templates
from sayso.text.vocabulary import Vocabulary
from sayso.text.world import WORLD_SIZE, read_world, world_from_gguf
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.folder import read_json


def read_vocabulary(checkpoint: Checkpoint, own: Path | None) -> Vocabulary:
    """`own` is a tokenizer.json, or a World vocabulary, to use instead of the model's."""
    settings = checkpoint.settings
    if own is not None:
        if own.suffix == ".json" and "model" in read_json(own):
            return read_folder_vocabulary(own.parent, own.name)
        return read_world(own)
    if settings.get("tokenizer.ggml.model") == "rwkv":
        try:
            tokens, kinds = (settings[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type"))
            return world_from_gguf(tokens, kinds, read_templates(settings))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"The file's vocabulary is damaged ({error!r}).") from error
    if checkpoint.format == "gguf":
        return read_gguf_vocabulary(settings)
    if not checkpoint.architecture.startswith("rwkv"):
        return read_folder_vocabulary(checkpoint.files[0].parent)
    if (size := checkpoint.tensors["emb.weight"].shape[0]) != WORLD_SIZE:
        raise ModelError(
            f"This RWKV model has {size} tokens, so its vocabulary is not World's: give its "
            "tokenizer.json with --tokenizer FILE."
        )
    return read_world()
