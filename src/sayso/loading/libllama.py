"""Planning and starting a model on libllama."""

from dataclasses import replace
from importlib.util import find_spec

from sayso.errors import ModelError, UnsupportedModel
from sayso.loading.budget import Footprint
from sayso.loading.plan import Plan, Started
from sayso.loading.readouts import read_readout
from sayso.loading.settings import LoadSettings
from sayso.loading.vocabularies import read_vocabulary
from sayso.models.graph import NO_LIMIT
from sayso.models.readout import Readout
from sayso.models.settings import Settings
from sayso.runtimes.machine import default_threads
from sayso.runtimes.processor import instruction_set, shared_processor
from sayso.text.gguf_vocabulary import read_templates
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint

NO_GPU = (
    "GPU layers were asked for, but there is no GPU that libllama can use. That takes the llamacpp "
    'extra, built for it as with CMAKE_ARGS="-DGGML_CUDA=on".'
)
_NEEDS_EXTRA = 'That needs the llamacpp runtime: in sayso\'s folder, run: pip install ".[llamacpp]"'


def has_gpu() -> bool:
    if not find_spec("llama_cpp"):
        return False
    from sayso.runtimes.llamacpp import library

    return library.has_gpu()


def plan_libllama(checkpoint: Checkpoint, settings: LoadSettings, reason: str) -> Plan:
    if checkpoint.format != "gguf":
        raise ModelError(f"The llamacpp runtime reads only GGUF files. {reason}")
    if not find_spec("llama_cpp"):
        raise UnsupportedModel(f"{reason} {_NEEDS_EXTRA}")
    metadata = Settings(checkpoint)
    attends = metadata.get(None, "attention.head_count", 0)
    trained = metadata.size(None, "context_length") if attends else NO_LIMIT
    per_token = _kv_bytes_per_token(metadata) if attends else 0
    context = _context(metadata, settings, trained or NO_LIMIT)
    try:
        vocabulary = read_vocabulary(checkpoint, settings.tokenizer)
    except UnsupportedModel:
        vocabulary = None
    width = metadata.size(None, "embedding_length")
    readout = read_readout(checkpoint, settings, vocabulary, width, _generates(checkpoint))
    if readout.purpose == "rerank" and vocabulary and vocabulary.conventions.has_segments:
        raise UnsupportedModel(f"libllama cannot mark the second text of a pair. {reason}")
    on_cpu = not settings.gpu_layers  # what goes to a GPU is not ours to count
    return Plan(
        runtime="llamacpp",
        reason=reason,
        trained_context=trained or NO_LIMIT,
        readout=readout,
        vocabulary=vocabulary,
        footprint=Footprint(
            weights=on_cpu * sum(tensor.size for tensor in checkpoint.tensors.values()),
            scratch=0,
            context_size=context,
            cache_for=lambda length: on_cpu * per_token * length,
            usual_cache=0,
            is_estimate=True,
        ),
        start=lambda cache_bytes, progress: _start(
            checkpoint, settings, vocabulary, readout, reason, cache_bytes
        ),
    )


def _start(
    checkpoint: Checkpoint,
    settings: LoadSettings,
    vocabulary: Vocabulary | None,
    readout: Readout,
    reason: str,
    cache_bytes: int,
) -> Started:
    from sayso.runtimes.llamacpp.library import LlamaModel
    from sayso.runtimes.llamacpp.runtime import LlamaCppRuntime
    from sayso.runtimes.llamacpp.vocabulary import library_vocabulary

    if settings.gpu_layers and not has_gpu():
        raise ModelError(NO_GPU)
    model = LlamaModel(checkpoint.files[0], settings.gpu_layers)
    if vocabulary is None:
        vocabulary = library_vocabulary(model, read_templates(checkpoint.settings))
    elif checkpoint.settings.get("tokenizer.ggml.model") != "rwkv":
        vocabulary.ends = frozenset(model.ends())

    metadata = Settings(checkpoint)
    threads = settings.threads or default_threads()
    trained = NO_LIMIT if model.is_recurrent else model.trained_context
    allowed = settings.kv_memory
    if allowed and not settings.gpu_layers:
        allowed = min(allowed, cache_bytes)
    runtime = LlamaCppRuntime(
        model,
        context_size=_context(metadata, settings, trained),
        threads=threads,
        causal=_is_causal(metadata),
        generates=_generates(checkpoint),
        cells=allowed and allowed // _kv_bytes_per_token(metadata),
        boundaries=vocabulary.message_ends() if model.has_state else (),
    )
    return Started(
        runtime=runtime,
        vocabulary=vocabulary,
        processor=shared_processor(instruction_set(), 1),  # libllama's threads have the cores
        kernels=f"libllama on {threads} threads" + " and a GPU" * bool(settings.gpu_layers),
        reason=f"llamacpp runtime, whose answers can vary with the load ({reason.rstrip('.')})",
        readout=replace(readout, state_width=model.width),
        gpu_layers=settings.gpu_layers,
    )


def _context(metadata: Settings, settings: LoadSettings, trained: int) -> int:
    """Its memory is allocated at once, and an encoder's step must hold a whole context."""
    causal = _is_causal(metadata)
    return settings.context_for(trained, min(trained, 8192 if causal else 2048), causal)


def _is_causal(metadata: Settings) -> bool:
    return bool(metadata.get(None, "attention.causal", True))


def _generates(checkpoint: Checkpoint) -> bool:
    return _is_causal(Settings(checkpoint)) and "cls.output.weight" not in checkpoint.tensors


def _kv_bytes_per_token(metadata: Settings) -> int:
    """An upper bound, taking every layer to be as large as the largest."""

    def largest(key: str, default: int) -> int:
        value = metadata.get(None, key, default)
        return max(1, *value) if isinstance(value, list) else max(1, value)

    heads, width = largest("attention.head_count", 1), largest("embedding_length", 1)
    sizes = sum(largest(f"attention.{part}_length", width // heads) for part in ("key", "value"))
    return 2 * sizes * largest("attention.head_count_kv", heads) * largest("block_count", 1)
