"""What a model is and what it would need, from its headers alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike

from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.load import weight_types
from sayso.loading.runtimes import (
    NEEDS_EXTRA,
    kv_bytes_per_token,
    libllama_context,
    native_context,
    quantizes,
)
from sayso.loading.settings import LoadSettings
from sayso.loading.vocabularies import read_vocabulary
from sayso.models.registry import describe
from sayso.models.rwkv import NO_LIMIT
from sayso.models.settings import Settings
from sayso.prompts.chat import FormatSummary, summarize_format
from sayso.text.folder_vocabulary import read_template
from sayso.text.gguf_vocabulary import read_templates
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

_Q8_0_BYTES = 34 / 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    """What the headers do not tell, or what has no limit, is None."""

    runtime: str | None
    reason: str
    trained_context: int | None = None
    context_size: int | None = None
    kv_bytes: int | None = None  # for one full context
    chat_template: str | None = None
    chat_format: FormatSummary | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    name: str
    format: str
    architecture: str
    parameters: int
    weight_types: str
    quantized_at_load: bool
    weight_bytes: int  # in memory
    needs: Needs


def inspect_model(model: str | PathLike[str], settings: LoadSettings) -> Inspection:
    name, checkpoint = locate(model)
    try:
        needs = _native_needs(checkpoint, settings)
    except UnsupportedModel as error:
        needs = _other_needs(checkpoint, settings, str(error))
    tensors = checkpoint.tensors.values()
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    quantized = quantizes(checkpoint, settings)
    return Inspection(
        name=name,
        format=checkpoint.format,
        architecture=checkpoint.architecture,
        parameters=parameters,
        weight_types=weight_types(checkpoint),
        quantized_at_load=quantized,
        weight_bytes=int(parameters * _Q8_0_BYTES) if quantized else sum(t.size for t in tensors),
        needs=needs,
    )


def _native_needs(checkpoint: Checkpoint, settings: LoadSettings) -> Needs:
    network = describe(checkpoint)
    vocabulary = read_vocabulary(checkpoint, settings.tokenizer)
    templates = _templates(vocabulary.conventions.templates, settings)
    context = native_context(network, settings)
    per_token = network.layers * 2 * network.kv_width * 2  # keys and values, as int16
    return Needs(
        runtime="native",
        reason="sayso's own kernels run this model.",
        trained_context=_limit(network.trained_context),
        context_size=_limit(context),
        kv_bytes=per_token * context or None,
        chat_template=templates.get("default"),
        chat_format=summarize_format(vocabulary, templates),
    )


def _other_needs(checkpoint: Checkpoint, settings: LoadSettings, reason: str) -> Needs:
    if checkpoint.format != "gguf":
        return Needs(runtime=None, reason=reason)
    metadata = Settings(checkpoint)
    trained, width = (metadata.get(None, key, 0) for key in ("context_length", "embedding_length"))
    context = libllama_context(metadata, settings, trained) if trained else None
    templates = _templates(read_templates(checkpoint.settings), settings)
    vocabulary = _vocabulary_if_readable(checkpoint, settings)
    attends = context and metadata.get(None, "attention.head_count", 0)
    return Needs(
        runtime="llamacpp",
        reason=reason if find_spec("llama_cpp") else f"{reason} {NEEDS_EXTRA}",
        trained_context=trained or None,
        context_size=context,
        kv_bytes=kv_bytes_per_token(metadata, width) * context if context and attends else None,
        chat_template=templates.get("default"),
        chat_format=summarize_format(vocabulary, templates) if vocabulary else None,
    )


def _templates(own: Mapping[str, str], settings: LoadSettings) -> Mapping[str, str]:
    return {"default": read_template(settings.chat_template)} if settings.chat_template else own


def _vocabulary_if_readable(checkpoint: Checkpoint, settings: LoadSettings) -> Vocabulary | None:
    """Some can only be had from libllama, which would load the weights."""
    try:
        return read_vocabulary(checkpoint, settings.tokenizer)
    except ModelError:
        return None


def _limit(tokens: int) -> int | None:
    return None if tokens == NO_LIMIT else tokens
