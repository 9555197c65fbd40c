"""From a model's name to a running engine."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from os import PathLike

from sayso.engine.engine import Engine
from sayso.errors import ModelError
from sayso.loading.budget import enforce, in_words, plan_budget
from sayso.loading.card import Card, read_card
from sayso.loading.drafts import plan_with_draft
from sayso.loading.fingerprint import fingerprint
from sayso.loading.loaded import LoadedModel
from sayso.loading.plan import Plan, Progress, Started
from sayso.loading.recommended import recommended_sampling
from sayso.loading.settings import DEFAULT_MODEL, LoadSettings
from sayso.models.graph import NO_LIMIT
from sayso.runtimes.processor import instruction_set
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

__all__ = ["DEFAULT_MODEL", "LoadSettings", "load_model", "load_models", "naming"]

_log = logging.getLogger("sayso")

_PROGRESS_SECONDS = 2

Names = Sequence[str]  # of one model: that in replies, and then others that requests may use


@contextmanager
def load_models(
    models: Sequence[str], settings: LoadSettings, names: Sequence[Names] = ()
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


def load_model(
    model: str | PathLike[str], settings: LoadSettings, names: Names = ()
) -> LoadedModel:
    return next(_load([model], settings, [names]))


def _load(
    models: Sequence[str | PathLike[str]], settings: LoadSettings, aliases: Sequence[Names] = ()
) -> Iterator[LoadedModel]:
    """All of them are checked, and found to fit together, before any is read."""
    own_templates = settings.own_templates()
    instruction_set()  # a mistake in it should not cost a download
    located = [locate(model) for model in models]
    names = [given or [each.name] for each, given in zip_longest(located, aliases)]
    for name, count in Counter(name for own in names for name in set(own)).items():
        if count > 1:
            raise ModelError(f"Two models would both be named {name}.")
    plans: list[Plan] = []
    for each in located:
        given = replace(settings, model_draft=None) if plans else settings  # it is the first one's
        with naming(each.name):
            plans.append(plan_with_draft(each.checkpoint, given))
    budget = plan_budget([plan.footprint for plan in plans], settings)
    enforce(budget, settings)
    for own, each, plan, cache in zip(names, located, plans, budget.caches, strict=True):
        with naming(each.name):
            model = _start(own, each.checkpoint, plan, cache, settings, own_templates)
        yield model


@contextmanager
def naming(model: str) -> Iterator[None]:
    """A failure says which model it is about."""
    try:
        yield
    except ModelError as error:
        raise type(error)(f"Cannot load {model}: {error}") from error
    except MemoryError as error:
        raise ModelError(f"There is not enough memory for {model}.") from error


def _start(
    names: Names,
    checkpoint: Checkpoint,
    plan: Plan,
    cache_bytes: int,
    settings: LoadSettings,
    own_templates: Mapping[str, str],
) -> LoadedModel:
    card, recommended = read_card(checkpoint), recommended_sampling(checkpoint)
    defaults = settings.defaults_beside(recommended)
    started = plan.start(cache_bytes, _progress_log(names[0], plan.footprint.weights))
    vocabulary = started.vocabulary
    templates = own_templates or vocabulary.conventions.templates
    return LoadedModel(
        names=names,
        file_name=checkpoint.files[0].name,
        card=card,
        memory=plan.footprint.weights + plan.footprint.scratch + cache_bytes,
        summary=_summary(card, started, cache_bytes),
        fingerprint=fingerprint(checkpoint, started, settings, templates, defaults),
        engine=Engine(
            started.runtime,
            vocabulary,
            started.processor,
            settings.speculation,
            settings.parallel,
            started.drafter,
        ),
        vocabulary=vocabulary,
        templates=templates,
        chat_defaults=settings.chat_defaults(),
        recommended_sampling=recommended,
        request_defaults=defaults,
        width=started.width,
        pooling=started.pooling,
        was_quantized=started.was_quantized,
        heals_by_default=settings.token_healing,
        cuts_in_steps=settings.smartcontext,
    )


def _progress_log(name: str, size: int) -> Progress:
    """A model that loads at once says nothing."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def log(share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            _log.info("Loading %s: %d%% of %s", name, 100 * share, in_words(size))
            due = time.monotonic() + _PROGRESS_SECONDS

    return log


def _summary(card: Card, started: Started, cache_bytes: int) -> str:
    weights = f"{' and '.join(card.weight_types)} weights"
    if started.was_quantized:
        weights += ", quantized to Q8_0 at load (--quantize none keeps them)"
    size = started.runtime.traits.context_size
    context = "no context limit" if size == NO_LIMIT else f"context size {size}"
    cache = f"up to {in_words(cache_bytes)} of cache"
    drafts = f"; drafts from {started.draft_name}" if started.drafter else ""
    return f"{weights}; {started.reason}; {started.kernels}; {context}; {cache}{drafts}"
