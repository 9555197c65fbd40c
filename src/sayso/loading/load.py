"""From a model's name to a running engine."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from itertools import zip_longest
from os import PathLike

from sayso.engine.engine import Engine
from sayso.errors import ModelError
from sayso.loading.loaded import LoadedModel
from sayso.loading.runtimes import Started, start_runtime
from sayso.loading.settings import DEFAULT_MODEL, LoadSettings
from sayso.models.rwkv import NO_LIMIT
from sayso.runtimes.processor import instruction_set
from sayso.text.folder_vocabulary import read_template
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

__all__ = ["DEFAULT_MODEL", "LoadSettings", "load_model", "load_models", "weight_types"]


@contextmanager
def load_models(
    models: Sequence[str], settings: LoadSettings, names: Sequence[str] = ()
) -> Iterator[list[LoadedModel]]:
    """`names` replace those of the first models."""
    if len(names) > len(models):
        raise ModelError(f"There are {len(names)} aliases for {len(models)} model(s).")
    loaded: list[LoadedModel] = []
    try:
        for model, name in zip_longest(models, names):
            loaded.append(load_model(model, settings))
            loaded[-1].name = name or loaded[-1].name
            if any(other.name == loaded[-1].name for other in loaded[:-1]):
                raise ModelError(f"Two models would both be named {loaded[-1].name}.")
        yield loaded
    finally:
        for each in loaded:
            each.engine.close()


def load_model(model: str | PathLike[str], settings: LoadSettings) -> LoadedModel:
    own_template = read_template(settings.chat_template) if settings.chat_template else None
    instruction_set()  # a mistake in it should not cost a download
    name, checkpoint = locate(model)
    try:
        started = start_runtime(checkpoint, settings)
    except MemoryError as error:
        raise ModelError(f"There is not enough memory for {name} and its context.") from error
    vocabulary = started.vocabulary
    return LoadedModel(
        name=name,
        summary=_summary(checkpoint, started),
        fingerprint=_fingerprint(checkpoint, started),
        engine=Engine(
            started.runtime, vocabulary, started.processor, settings.speculation, settings.parallel
        ),
        vocabulary=vocabulary,
        templates={"default": own_template} if own_template else vocabulary.conventions.templates,
        chat_defaults=settings.chat_defaults(),
        width=started.width,
        pooling=started.pooling,
        was_quantized=started.was_quantized,
        heals_by_default=settings.token_healing,
        cuts_in_steps=settings.smartcontext,
    )


def weight_types(checkpoint: Checkpoint) -> str:
    """The types of the matrices, commonest first."""
    sizes: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        if len(tensor.shape) == 2:
            sizes[tensor.type] += tensor.size
    return " and ".join(type for type, _ in sizes.most_common())


def _summary(checkpoint: Checkpoint, started: Started) -> str:
    weights = f"{weight_types(checkpoint)} weights"
    if started.was_quantized:
        weights += ", quantized to Q8_0 at load (--quantize none keeps them)"
    size = started.runtime.traits.context_size
    context = "no context limit" if size == NO_LIMIT else f"context size {size}"
    return f"{weights}; {started.reason}; {started.kernels}; {context}"


def _fingerprint(checkpoint: Checkpoint, started: Started) -> str:
    """Samples each file, since hashing one whole would take longer than loading it."""
    digest = hashlib.sha256(f"{started.was_quantized}".encode())
    for path in checkpoint.files:
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(64):
                file.seek(size * sample // 64)
                digest.update(file.read(1024))
    return f"sayso-{version('sayso')}-{started.kernels.split()[0]}-{digest.hexdigest()[:12]}"
