"""From a model's name to a running engine."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import zip_longest
from os import PathLike

from sayso.engine.engine import Engine
from sayso.errors import ModelError
from sayso.loading.budget import enforce, in_words, plan_budget
from sayso.loading.loaded import LoadedModel
from sayso.loading.plan import Progress, Started
from sayso.loading.runtimes import plan_runtime
from sayso.loading.settings import DEFAULT_MODEL, LoadSettings
from sayso.models.graph import NO_LIMIT
from sayso.runtimes.processor import instruction_set
from sayso.text.folder_vocabulary import read_template
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

__all__ = ["DEFAULT_MODEL", "LoadSettings", "load_model", "load_models", "weight_types"]

_log = logging.getLogger("sayso")

_PROGRESS_SECONDS = 2


@contextmanager
def load_models(
    models: Sequence[str], settings: LoadSettings, names: Sequence[str] = ()
) -> Iterator[list[LoadedModel]]:
    """`names` replace those of the first models."""
    if len(names) > len(models):
        raise ModelError(f"There are {len(names)} aliases for {len(models)} model(s).")
    with ExitStack() as engines:
        loaded = []
        for model in _load(models, settings, names):
            engines.callback(model.engine.close)
            loaded.append(model)
        yield loaded


def load_model(model: str | PathLike[str], settings: LoadSettings) -> LoadedModel:
    return next(_load([model], settings))


def _load(
    models: Sequence[str | PathLike[str]], settings: LoadSettings, aliases: Sequence[str] = ()
) -> Iterator[LoadedModel]:
    """All of them are checked, and found to fit together, before any is read."""
    own_template = read_template(settings.chat_template) if settings.chat_template else None
    instruction_set()  # a mistake in it should not cost a download
    located = [locate(model) for model in models]
    names = [alias or each.name for each, alias in zip_longest(located, aliases)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ModelError(f"Two models would both be named {repeated[0]}.")
    try:
        plans = [plan_runtime(each.checkpoint, settings) for each in located]
        budget = plan_budget([plan.footprint for plan in plans], settings)
        enforce(budget, settings)
        for name, (_, checkpoint), plan, cache in zip(
            names, located, plans, budget.caches, strict=True
        ):
            started = plan.start(cache, _progress_log(name, plan.footprint.weights))
            vocabulary = started.vocabulary
            yield LoadedModel(
                name=name,
                summary=_summary(checkpoint, started, cache),
                fingerprint=_fingerprint(checkpoint, started),
                engine=Engine(
                    started.runtime,
                    vocabulary,
                    started.processor,
                    settings.speculation,
                    settings.parallel,
                ),
                vocabulary=vocabulary,
                templates={"default": own_template}
                if own_template
                else vocabulary.conventions.templates,
                chat_defaults=settings.chat_defaults(),
                width=started.width,
                pooling=started.pooling,
                was_quantized=started.was_quantized,
                heals_by_default=settings.token_healing,
                cuts_in_steps=settings.smartcontext,
            )
    except MemoryError as error:
        raise ModelError(f"There is not enough memory for {' and '.join(names)}.") from error


def _progress_log(name: str, size: int) -> Progress:
    """A model that loads at once says nothing."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def log(share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            _log.info("Loading %s: %d%% of %s", name, 100 * share, in_words(size))
            due = time.monotonic() + _PROGRESS_SECONDS

    return log


def weight_types(checkpoint: Checkpoint) -> str:
    """The types of the matrices, commonest first."""
    sizes: Counter[str] = Counter()
    for tensor in checkpoint.tensors.values():
        if len(tensor.shape) > 1:
            sizes[tensor.type] += tensor.size
    return " and ".join(type for type, _ in sizes.most_common())


def _summary(checkpoint: Checkpoint, started: Started, cache_bytes: int) -> str:
    weights = f"{weight_types(checkpoint)} weights"
    if started.was_quantized:
        weights += ", quantized to Q8_0 at load (--quantize none keeps them)"
    size = started.runtime.traits.context_size
    context = "no context limit" if size == NO_LIMIT else f"context size {size}"
    cache = f"up to {in_words(cache_bytes)} of cache"
    return f"{weights}; {started.reason}; {started.kernels}; {context}; {cache}"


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
