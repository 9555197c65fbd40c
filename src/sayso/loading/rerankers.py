"""Telling a reranker from its files, and reading the head that scores a pair."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.sentence_transformers import answer_tokens
from sayso.models.adapter import Adapter
from sayso.models.readout import Dense, Readout
from sayso.prompts.pairs import QWEN3_TEMPLATE, pair_template
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.tensor import Tensor

# The layer on the first token's state, and the one that gives the logit: RoBERTa's, BERT's, GGUF's.
_ENCODER_HEADS = (
    ("classifier.dense", "classifier.out_proj"),
    ("bert.pooler.dense", "classifier"),
    ("cls", "cls.output"),
)
_DECODER_HEADS = ("score", "cls.output")
_OUTPUTS = ("lm_head", "output")
_LOGITS = (*_OUTPUTS, "model.embed_tokens", "embed_tokens", "token_embd")
_QWEN3_RERANKER = re.compile(r"qwen3[-_ ]reranker", re.IGNORECASE)


def read_reranker(checkpoint: Checkpoint, vocabulary: Vocabulary, width: int) -> Readout | None:
    if checkpoint.architecture in ("bert", "roberta", "xlm-roberta"):
        if layers := _encoder_head(checkpoint.tensors, width):
            return Readout(purpose="rerank", state_width=width, pooling="first", layers=layers)
    elif layer := _decoder_head(checkpoint, vocabulary, width):
        usual = QWEN3_TEMPLATE if checkpoint.architecture == "qwen3" else None
        return Readout(
            purpose="rerank",
            state_width=width,
            pooling="last",
            layers=(layer,),
            pair_template=pair_template(vocabulary, usual),
        )
    return None


def refuse_adapted_head(adapter: Adapter) -> None:
    """The head is read from the model's own tensors, which no adapter reaches."""
    heads = {*chain(*_ENCODER_HEADS), *_DECODER_HEADS, *_OUTPUTS}
    for name, update in adapter.file.updates.items():
        if name.removesuffix(".weight") in heads:
            raise ModelError(
                f"The adapter {adapter.name} has the tensor {update.up.name}, but a reranker's "
                "head cannot be adapted."
            )


def _encoder_head(tensors: Mapping[str, Tensor], width: int) -> tuple[Dense, ...]:
    for first, second in _ENCODER_HEADS:
        if last := tensors.get(f"{second}.weight"):
            _require_one_label(last)
            if first == "cls" and "cls.weight" not in tensors:
                raise ModelError(
                    "This reranker has no cls.weight, so its scores would be wrong: llama.cpp's "
                    "converter leaves out BERT's pooler. Load the model's safetensors instead."
                )
            hidden = Dense.read(tensors, first, width, "Tanh")
            return hidden, Dense.read(tensors, second, hidden.width)
    return ()


def _decoder_head(checkpoint: Checkpoint, vocabulary: Vocabulary, width: int) -> Dense | None:
    tensors, is_folder = checkpoint.tensors, checkpoint.format == "safetensors"
    if is_folder and (tokens := answer_tokens(checkpoint.files[0].parent)):
        return _from_answers(tensors, tokens, width)
    if checkpoint.architecture != "qwen3":
        return None
    for name in _DECODER_HEADS:
        if tensor := tensors.get(f"{name}.weight"):
            layer = Dense.read(tensors, name, width)
            if checkpoint.settings.get("qwen3.classifier.output_labels") == ["yes", "no"]:
                return _difference(layer)
            _require_one_label(tensor)
            return layer
    if not _is_named_a_reranker(checkpoint):
        return None
    answers = [vocabulary.encode(word, wrap=False) for word in ("yes", "no")]
    if any(len(tokens) != 1 for tokens in answers):
        raise ModelError('A Qwen3-Reranker needs a token for "yes" and one for "no".')
    return _from_answers(tensors, [token for [token] in answers], width)


def _is_named_a_reranker(checkpoint: Checkpoint) -> bool:
    """As first published, nothing else tells Qwen3-Reranker from a chat model."""
    path, settings = checkpoint.files[0].absolute(), checkpoint.settings
    own = path if checkpoint.format == "gguf" else path.parent
    repository = own.parent.parent if own.parent.name == "snapshots" else own
    names = repository.name, settings.get("general.name"), settings.get("_name_or_path")
    return any(_QWEN3_RERANKER.search(str(name)) for name in names)


def _from_answers(tensors: Mapping[str, Tensor], tokens: Sequence[Any], width: int) -> Dense:
    """Only these rows of the logits are ever needed."""
    table = next(filter(None, (tensors.get(f"{name}.weight") for name in _LOGITS)), None)
    if not table:
        raise UnsupportedModel("Scoring by an answer's logit is not supported for this family.")
    if not all(type(token) is int and 0 <= token < table.rows for token in tokens):
        raise ModelError(f"The reranker's answers, {list(tokens)}, are not ids of its tokens.")
    rows = {"answers.weight": table.take_rows(np.array(tokens))}
    return _difference(Dense.read(rows, "answers", width))


def _difference(layer: Dense) -> Dense:
    """The sigmoid of yes less no is the softmax of the two."""
    weight, bias = (rows[:1] - rows[1:].sum(axis=0) for rows in (layer.weight, layer.bias))
    return replace(layer, weight=weight, bias=bias)


def _require_one_label(head: Tensor) -> None:
    if len(head.shape) > 1 and head.rows != 1:
        raise UnsupportedModel(
            f"{head.name} has {head.rows} labels, but sayso serves a classifier only as a "
            "reranker, which has one."
        )
