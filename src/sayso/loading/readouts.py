"""What a model was made for, and how its states are read out, whichever runtime computes them."""

from dataclasses import replace

from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.rerankers import read_reranker
from sayso.loading.sentence_transformers import with_folder_settings
from sayso.loading.settings import LoadSettings
from sayso.models.pooling import Pooling
from sayso.models.readout import Readout
from sayso.models.settings import Settings
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint

_GGUF_POOLINGS: dict[int, Pooling] = {0: "mean", 1: "mean", 2: "first", 3: "last"}


def read_readout(
    checkpoint: Checkpoint,
    settings: LoadSettings,
    vocabulary: Vocabulary | None,
    width: int,
    generates: bool,
) -> Readout:
    """A model that does not say is pooled by the mean."""
    readout = read_reranker(checkpoint, vocabulary, width) if vocabulary else None
    if not readout:
        metadata = Settings(checkpoint)
        is_embedder = not generates or metadata.get(None, "pooling_type")
        readout = Readout(
            purpose="embed" if is_embedder else "generate",
            state_width=width,
            pooling=metadata.choose(None, "pooling_type", _GGUF_POOLINGS, 1),
        )
    if checkpoint.format == "safetensors":
        readout = with_folder_settings(readout, checkpoint.files[0].parent)
    if readout.purpose != "rerank":
        return replace(readout, pooling=settings.pooling or readout.pooling)
    if readout.width != 1:
        raise UnsupportedModel(f"The model gives a pair {readout.width} scores, and not one.")
    if not readout.pair_template and not (vocabulary and vocabulary.conventions.between):
        raise ModelError("The reranker's tokenizer does not say how to join two texts.")
    return readout
