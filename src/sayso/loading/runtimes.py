"""Choosing a runtime for a checkpoint, and starting it."""

import logging
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from sayso._kernels import Processor
from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.settings import LoadSettings
from sayso.loading.vocabularies import read_vocabulary
from sayso.models.network import Network
from sayso.models.pooling import Pooling, read_pooling
from sayso.models.registry import describe
from sayso.models.rwkv import NO_LIMIT
from sayso.models.settings import Settings
from sayso.runtimes.native import NativeRuntime
from sayso.runtimes.processor import default_threads, instruction_set, shared_processor
from sayso.runtimes.protocol import Runtime
from sayso.text.gguf_vocabulary import read_templates
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint

_log = logging.getLogger("sayso")

_NO_GPU = (
    "GPU layers were asked for, but there is no GPU that libllama can use. That takes the llamacpp "
    'extra, built for it as with CMAKE_ARGS="-DGGML_CUDA=on".'
)
NEEDS_EXTRA = 'That needs the llamacpp runtime: in sayso\'s folder, run: pip install ".[llamacpp]"'


@dataclass(frozen=True, slots=True, kw_only=True)
class Started:
    runtime: Runtime[Any]
    vocabulary: Vocabulary
    processor: Processor  # for sampling
    kernels: str  # what computes the steps
    reason: str  # why this runtime
    width: int
    pooling: Pooling
    was_quantized: bool = False


def start_runtime(checkpoint: Checkpoint, settings: LoadSettings) -> Started:
    if settings.runtime == "llamacpp":
        return _start_libllama(checkpoint, settings, "It was asked for.")
    if settings.gpu_layers and _has_gpu():
        return _start_libllama(checkpoint, settings, "GPU layers were asked for.")
    if settings.gpu_layers:  # as llama-server does, since people pass -ngl by habit
        _log.warning("Running on the CPU: %s", _NO_GPU)
        settings = replace(settings, gpu_layers=0)
    try:
        return _start_native(checkpoint, settings)
    except UnsupportedModel as error:
        if settings.runtime == "native" or checkpoint.format != "gguf":
            raise
        reason = str(error)
    return _start_libllama(checkpoint, settings, reason)


def _has_gpu() -> bool:
    if not find_spec("llama_cpp"):
        return False
    from sayso.runtimes.llamacpp.library import has_gpu

    return has_gpu()


def _start_native(checkpoint: Checkpoint, settings: LoadSettings) -> Started:
    isa, threads = instruction_set(), settings.threads or default_threads()
    network = describe(checkpoint)
    vocabulary = read_vocabulary(checkpoint, settings.tokenizer)
    quantize = quantizes(checkpoint, settings)
    processor = shared_processor(isa, threads)
    runtime = NativeRuntime(
        network,
        processor,
        context_size=native_context(network, settings),
        quantize=quantize,
        kv_bytes=settings.kv_memory,
        boundaries=vocabulary.message_ends() if network.is_recurrent else (),
    )
    return Started(
        runtime=runtime,
        vocabulary=vocabulary,
        processor=processor,
        kernels=f"{isa} kernels on {threads} threads",
        reason="native runtime, as it is the faster one on a CPU",
        width=network.width,
        pooling=network.pooling,
        was_quantized=quantize,
    )


def _start_libllama(checkpoint: Checkpoint, settings: LoadSettings, reason: str) -> Started:
    if checkpoint.format != "gguf":
        raise ModelError(f"The llamacpp runtime reads only GGUF files. {reason}")
    if not find_spec("llama_cpp"):
        raise UnsupportedModel(f"{reason} {NEEDS_EXTRA}")
    from sayso.runtimes.llamacpp.library import LlamaModel
    from sayso.runtimes.llamacpp.runtime import LlamaCppRuntime
    from sayso.runtimes.llamacpp.vocabulary import library_vocabulary

    if settings.gpu_layers and not _has_gpu():
        raise ModelError(_NO_GPU)
    model = LlamaModel(checkpoint.files[0], settings.gpu_layers)
    try:
        vocabulary = read_vocabulary(checkpoint, settings.tokenizer)
        if checkpoint.settings.get("tokenizer.ggml.model") != "rwkv":
            vocabulary.ends = frozenset(model.ends())
    except UnsupportedModel:
        vocabulary = library_vocabulary(model, read_templates(checkpoint.settings))

    metadata = Settings(checkpoint)
    threads = settings.threads or default_threads()
    trained = NO_LIMIT if model.is_recurrent else model.trained_context
    runtime = LlamaCppRuntime(
        model,
        context_size=libllama_context(metadata, settings, trained),
        threads=threads,
        causal=_is_causal(metadata),
        cells=settings.kv_memory
        and settings.kv_memory // kv_bytes_per_token(metadata, model.width),
        boundaries=vocabulary.message_ends() if model.has_state else (),
    )
    return Started(
        runtime=runtime,
        vocabulary=vocabulary,
        processor=shared_processor(instruction_set(), 1),  # libllama's threads have the cores
        kernels=f"libllama on {threads} threads" + " and a GPU" * bool(settings.gpu_layers),
        reason=f"llamacpp runtime, whose answers can vary with the load ({reason.rstrip('.')})",
        width=model.width,
        pooling=read_pooling(checkpoint, metadata),
    )


def quantizes(checkpoint: Checkpoint, settings: LoadSettings) -> bool:
    return settings.quantize == "q8_0" and checkpoint.format == "safetensors"


def native_context(network: Network, settings: LoadSettings) -> int:
    return settings.context_for(
        network.trained_context, network.usual_context, network.causal, network.is_recurrent
    )


def libllama_context(metadata: Settings, settings: LoadSettings, trained: int) -> int:
    """Its memory is allocated at once, and an encoder's step must hold a whole context."""
    causal = _is_causal(metadata)
    usual = min(trained, 8192 if causal else 2048)
    return settings.context_for(trained, usual, causal, is_recurrent=trained == NO_LIMIT)


def _is_causal(metadata: Settings) -> bool:
    return bool(metadata.get(None, "attention.causal", True))


def kv_bytes_per_token(metadata: Settings, width: int) -> int:
    """An upper bound, taking every layer to be as large as the largest."""

    def largest(key: str, default: int) -> int:
        value = metadata.get(None, key, default)
        return max(1, *value) if isinstance(value, list) else max(1, value)

    heads = largest("attention.head_count", 1)
    sizes = sum(largest(f"attention.{part}_length", width // heads) for part in ("key", "value"))
    return 2 * sizes * largest("attention.head_count_kv", heads) * largest("block_count", 1)
