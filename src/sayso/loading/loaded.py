"""A model that is ready for requests."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

from sayso.engine.adapters import Applied, Mix, identity
from sayso.engine.engine import Engine
from sayso.engine.request import Notice, Request
from sayso.engine.run import Run
from sayso.loading.adapters import Scales, check_scales
from sayso.loading.card import Card
from sayso.loading.profile import Profile, text_profile
from sayso.models.readout import Readout
from sayso.models.vision.encoder import NoVision, VisionEncoder
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import ChatDefaults
from sayso.prompts.markers import Markers, find_markers
from sayso.prompts.raw import RawPrompts
from sayso.text.reply_parser import ReplyParser
from sayso.text.vocabulary import Vocabulary

_QUANTIZED_SCORES = Notice(
    "quantized_scores",
    "These scores come from weights that were quantized to Q8_0 at load. To score the model as "
    "it was published, serve it with --quantize none.",
)


class LoadedModel:
    def __init__(
        self,
        *,
        name: str,
        file_name: str,
        card: Card,
        memory: int,
        summary: str,
        fingerprint: str,
        engine: Engine,
        vocabulary: Vocabulary,
        templates: Mapping[str, str],
        vision: VisionEncoder | NoVision,
        chat_defaults: ChatDefaults,
        recommended_sampling: Mapping[str, Any],
        request_defaults: Mapping[str, Any],
        readout: Readout,
        was_quantized: bool,
        heals_by_default: bool,
        cuts_in_steps: bool,
        adapters: tuple[Applied, ...],
    ) -> None:
        self.name = name
        self.file_name = file_name
        self.card = card
        self.memory = memory  # in bytes, once its cache is full
        self.summary = summary
        self._fingerprint = fingerprint
        self.engine = engine
        self.traits = engine.runtime.traits
        self.vocabulary = vocabulary
        self.recommended_sampling = recommended_sampling
        self.request_defaults = request_defaults  # for the fields that a request leaves out
        self.readout = readout
        self.raw = RawPrompts(vocabulary, self.traits.context_size)
        self.chat = ChatPrompts(vocabulary, self.raw, templates, chat_defaults, vision)
        self.heals_by_default = heals_by_default
        self.cutting_step = None if cuts_in_steps else 1
        self._was_quantized = was_quantized
        self._find_markers = cache(partial(_markers, vocabulary, self.chat))
        self.adapters = adapters  # all that are loaded
        self.mix: Mix = ()  # those that `start` applies
        self._warnings: tuple[Notice, ...] = ()

    @property
    def markers(self) -> Markers:
        return self._find_markers()

    @property
    def fingerprint(self) -> str:
        """Equal fingerprints give equal answers."""
        return self._fingerprint + (f"+{identity(self.mix)[:8]}" if self.mix else "")

    def with_scales(self, scales: Scales) -> Self:
        """The same weights and engine, for requests that are to have these adapters."""
        check_scales(scales, len(self.adapters))
        mix = tuple(self.adapters[n]._replace(scale=s) for n, s in sorted(scales.items()) if s)
        if mix == self.mix:
            return self
        view = copy(self)
        view.mix = mix
        return view

    def with_adapter(self, name: str) -> Self:
        """That one alone, and under its name."""
        [adapter] = [adapter for adapter in self.adapters if adapter.name == name]
        view = copy(self)
        view.name, view.mix = name, (adapter,) if adapter.scale else ()
        return view

    def in_place_of(self, name: str) -> Self:
        """For a request that names no model that we have. It may have misspelt an adapter."""
        if not self.adapters:
            return self
        names = ", ".join(adapter.name for adapter in self.adapters)
        words = f"There is no model {name[:200]!r}, so {self.name} answered. Its adapters: {names}."
        view = copy(self)
        view._warnings = (Notice("unknown_model", words),)
        return view

    def profile(self) -> Profile:
        return Profile(
            context_size=self.traits.context_size,
            purpose=self.readout.purpose,
            width=self.readout.width,
            text=text_profile(self.vocabulary, self.chat),
            vocabulary_size=self.traits.vocabulary_size,
            slots=self.engine.slots,
        )

    def start(self, request: Request, new_parser: Callable[[], ReplyParser] = ReplyParser) -> Run:
        if self._was_quantized and request.prompt_logprobs is not None:
            request = replace(request, warnings=(*request.warnings, _QUANTIZED_SCORES))
        if self.adapters:
            warnings = (*request.warnings, *self._warnings)
            request = replace(request, adapters=self.mix, warnings=warnings)
        return Run(self.engine.submit(request), new_parser)


def _markers(vocabulary: Vocabulary, chat: ChatPrompts) -> Markers:
    spellings = vocabulary.named_spellings
    added_bos = spellings.get("bos_token", "") if vocabulary.conventions.prefix else ""
    return find_markers(chat, added_bos, spellings.get("eos_token", ""))
