"""From a model's name to a running engine."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import zip_longest
from os import PathLike
from pathlib import Path

from sayso.engine.engine import Engine
from sayso.errors import ModelError
from sayso.loading.adapters import check_names
from sayso.loading.budget import in_words
from sayso.loading.card import Card, read_card
from sayso.loading.disk import cache_folder
from sayso.loading.drafts import plan_with_draft
from sayso.loading.fingerprint import fingerprint
from sayso.loading.ledger import Ledger, Needs
from sayso.loading.loaded import LoadedModel
from sayso.loading.plan import Plan, Progress, Started
from sayso.loading.profile import Profile, TextProfile, text_profile
from sayso.loading.recommended import recommended_sampling
from sayso.loading.settings import DEFAULT_MODEL, LoadSettings
from sayso.models.graph import NO_LIMIT
from sayso.models.vision.encoder import VisionEncoder
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.raw import RawPrompts
from sayso.runtimes.machine import memory_in_use
from sayso.runtimes.processor import instruction_set
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import Found, find, read_checkpoint

__all__ = ["DEFAULT_MODEL", "LoadSettings", "load_model", "naming"]

_log = logging.getLogger("sayso")
_being_read = ContextVar("being_read", default="")

_PROGRESS_SECONDS = 2

Names = Sequence[str]  # of one model: that in replies, and then others that requests may use


@dataclass(frozen=True, slots=True)
class Prepared:
    """A model that has been checked and measured, and lacks only its weights."""

    name: str
    checkpoint: Checkpoint
    plan: Plan
    settings: LoadSettings
    needs: Needs

    def start(self, cache_bytes: int, follow: Progress = lambda share: None) -> LoadedModel:
        with naming(self.name):
            return _start(self.name, self.checkpoint, self.plan, cache_bytes, self.settings, follow)

    def profile(self) -> Profile:
        plan, text = self.plan, TextProfile()
        size = plan.footprint.context_size
        if vocabulary := plan.vocabulary:
            templates = self.settings.own_templates() or vocabulary.conventions.templates
            raw, defaults = RawPrompts(vocabulary, size), self.settings.chat_defaults()
            chat = ChatPrompts(vocabulary, raw, templates, defaults, plan.vision)
            text = text_profile(vocabulary, chat)
        return Profile(
            context_size=size, purpose=plan.readout.purpose, width=plan.readout.width, text=text
        )


def find_named(
    models: Sequence[str | PathLike[str]], aliases: Sequence[Names], settings: LoadSettings
) -> list[Found]:
    """`aliases` replace the names of the first models."""
    if len(aliases) > len(models):
        raise ModelError(f"There are {len(aliases)} aliases for {len(models)} model(s).")
    # A mistake in one of these should not cost a download.
    settings.own_templates()
    instruction_set()
    cache_folder(settings)
    located = [find(model, with_projector=settings.mmproj is None) for model in models]
    found = [
        Found(tuple(given or each.names), each.path)
        for each, given in zip_longest(located, aliases)
    ]
    for name, count in Counter(name for each in found for name in set(each.names)).items():
        if count > 1:
            raise ModelError(f"Two models would both be named {name}.")
    check_names([name for each in found for name in each.names], settings.adapters)
    return found


def prepare(name: str, path: Path, settings: LoadSettings) -> Prepared:
    before = memory_in_use()
    with naming(name):
        checkpoint = read_checkpoint(path)
        plan = plan_with_draft(checkpoint, settings)
    needs = Needs(plan.footprint, max(0, memory_in_use() - before))
    return Prepared(name, checkpoint, plan, settings, needs)


def load_model(
    model: str | PathLike[str], settings: LoadSettings, alias: str | None = None
) -> LoadedModel:
    """For a caller that has one model, and closes it."""
    [((name, *_), path)] = find_named([model], [[alias]] if alias else (), settings)
    ledger = Ledger[str](settings)
    prepared = prepare(name, path, settings)
    ledger.enter({name: prepared.needs})
    return prepared.start(ledger.grant(name))


@contextmanager
def naming(model: str) -> Iterator[None]:
    """A failure or a warning says which model it is about."""
    before = _being_read.set(model)
    try:
        yield
    except ModelError as error:
        raise type(error)(f"Cannot load {model}: {error}") from error
    except OSError as error:  # a folder's files can be moved at any time
        raise ModelError(f"Cannot load {model}: {error}.") from error
    except MemoryError as error:
        raise ModelError(f"There is not enough memory for {model}.") from error
    finally:
        _being_read.reset(before)


def _name_warning(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.WARNING and (model := _being_read.get()):
        record.msg, record.args = "%s: %s", (model, record.getMessage())
        record.facts = {"model": model}
    return True


_log.addFilter(_name_warning)


def _start(
    name: str,
    checkpoint: Checkpoint,
    plan: Plan,
    cache_bytes: int,
    settings: LoadSettings,
    follow: Progress,
) -> LoadedModel:
    card, recommended = read_card(checkpoint), recommended_sampling(checkpoint)
    defaults = settings.defaults_beside(recommended)
    started = plan.start(cache_bytes, _progress_log(name, plan.footprint.weights, follow))
    vocabulary = started.vocabulary
    templates = settings.own_templates() or vocabulary.conventions.templates
    return LoadedModel(
        name=name,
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
            plan.vision if isinstance(plan.vision, VisionEncoder) else None,
        ),
        vocabulary=vocabulary,
        templates=templates,
        vision=plan.vision,
        chat_defaults=settings.chat_defaults(),
        recommended_sampling=recommended,
        request_defaults=defaults,
        readout=started.readout,
        was_quantized=started.was_quantized,
        heals_by_default=settings.token_healing,
        cuts_in_steps=settings.smartcontext,
        adapters=started.adapters,
    ).with_scales(settings.usual_scales())


def _progress_log(name: str, size: int, follow: Progress) -> Progress:
    """A model that loads at once says nothing."""
    due = time.monotonic() + _PROGRESS_SECONDS

    def log(share: float) -> None:
        nonlocal due
        follow(share)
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
    lora = "".join(f"; adapter {adapter.name}" for adapter in started.adapters)
    vision = started.vision_source
    images = f"; sees images with {vision.checkpoint.files[0].name}" if vision else ""
    extras = drafts + lora + images
    return f"{weights}; {started.reason}; {started.kernels}; {context}; {cache}{extras}"
