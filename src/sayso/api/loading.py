"""From a model's name to a running engine."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Literal

from sayso.api.loaded import LoadedModel
from sayso.engine.engine import Engine
from sayso.errors import ModelError
from sayso.models.network import Network
from sayso.models.registry import describe
from sayso.runtimes.native import NativeRuntime
from sayso.runtimes.processor import default_threads, instruction_set, shared_processor
from sayso.text.folder_vocabulary import read_folder_vocabulary, read_template
from sayso.text.gguf_vocabulary import read_gguf_vocabulary
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A full context of a 128k model would take more memory than most machines have to spare.
_LARGEST_DEFAULT_CONTEXT = 32768


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadSettings:
    context_size: int | None = None
    threads: int | None = None
    quantize: Literal["q8_0", "none"] = "q8_0"
    kv_memory: int | None = None  # bytes
    chat_template: str | PathLike[str] | None = None
    token_healing: bool = False

    def __post_init__(self) -> None:
        if self.quantize not in ("q8_0", "none"):
            raise ModelError(f"quantize is {self.quantize!r}; it must be 'q8_0' or 'none'.")
        if self.threads is not None and not 1 <= self.threads <= 1024:
            raise ModelError(f"The number of threads is {self.threads}; it must be 1 to 1024.")


@contextmanager
def load_models(models: Sequence[str], settings: LoadSettings) -> Iterator[list[LoadedModel]]:
    loaded: list[LoadedModel] = []
    try:
        for model in models:
            loaded.append(load_model(model, settings))
            if any(other.name == loaded[-1].name for other in loaded[:-1]):
                raise ModelError(f"Two models would both be named {loaded[-1].name}.")
        yield loaded
    finally:
        for each in loaded:
            each.engine.close()


def load_model(model: str | PathLike[str], settings: LoadSettings) -> LoadedModel:
    isa, threads = instruction_set(), settings.threads or default_threads()
    own_template = settings.chat_template and read_template(Path(settings.chat_template))
    name, checkpoint = locate(model)
    network = describe(checkpoint)
    vocabulary = read_vocabulary(checkpoint)
    context_size = choose_context(settings.context_size, network)
    quantize = settings.quantize == "q8_0" and checkpoint.format == "safetensors"
    processor = shared_processor(isa, threads)
    try:
        runtime = NativeRuntime(
            network,
            processor,
            context_size=context_size,
            quantize=quantize,
            kv_bytes=settings.kv_memory,
        )
    except MemoryError as error:
        raise ModelError(f"There is not enough memory for {name} and its context.") from error

    weights = f"{weight_types(checkpoint)} weights"
    if quantize:
        weights += ", quantized to Q8_0 at load (--quantize none keeps them)"
    return LoadedModel(
        name=name,
        summary=f"{weights}; {isa} kernels on {threads} threads; context size {context_size}",
        fingerprint=_fingerprint(checkpoint, isa, quantize),
        engine=Engine(runtime, vocabulary, processor),
        vocabulary=vocabulary,
        templates={"default": str(own_template)}
        if own_template
        else vocabulary.conventions.templates,
        width=network.width,
        pooling=network.pooling,
        was_quantized=quantize,
        heals_by_default=settings.token_healing,
    )


def read_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    if checkpoint.format == "gguf":
        return read_gguf_vocabulary(checkpoint.settings)
    return read_folder_vocabulary(checkpoint.files[0].parent)


def choose_context(wanted: int | None, network: Network) -> int:
    trained = network.trained_context
    if wanted and not network.causal:
        wanted = min(wanted, trained)  # the size may be meant for a chat model beside it
    if wanted and not 2 <= wanted <= trained:
        raise ModelError(f"The context size is {wanted}, but this model's is from 2 to {trained}.")
    return wanted or min(network.usual_context or trained, _LARGEST_DEFAULT_CONTEXT)


def weight_types(checkpoint: Checkpoint) -> str:
    """The types of the matrices, commonest first."""
    sizes: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        if len(tensor.shape) == 2:
            sizes[tensor.type] += tensor.size
    return " and ".join(type for type, _ in sizes.most_common())


def _fingerprint(checkpoint: Checkpoint, isa: str, quantize: bool) -> str:
    """Samples each file, since hashing one whole would take longer than loading it."""
    digest = hashlib.sha256(f"{quantize}".encode())
    for path in checkpoint.files:
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(64):
                file.seek(size * sample // 64)
                digest.update(file.read(1024))
    return f"sayso-{version('sayso')}-{isa}-{digest.hexdigest()[:12]}"
