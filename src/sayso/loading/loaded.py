"""A model that is ready for requests."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from sayso.engine.engine import Engine
from sayso.engine.request import Notice, Request
from sayso.engine.run import Run
from sayso.loading.card import Card
from sayso.loading.profile import Profile, text_profile
from sayso.models.pooling import Pooling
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
        chat_defaults: ChatDefaults,
        recommended_sampling: Mapping[str, Any],
        request_defaults: Mapping[str, Any],
        width: int,
        pooling: Pooling,
        was_quantized: bool,
        heals_by_default: bool,
        cuts_in_steps: bool,
    ) -> None:
        self.name = name
        self.file_name = file_name
        self.card = card
        self.memory = memory  # in bytes, once its cache is full
        self.summary = summary
        self.fingerprint = fingerprint  # equal fingerprints give equal answers
        self.engine = engine
        self.traits = engine.runtime.traits
        self.vocabulary = vocabulary
        self.recommended_sampling = recommended_sampling
        self.request_defaults = request_defaults  # for the fields that a request leaves out
        self.width = width
        self.pooling = pooling
        self.raw = RawPrompts(vocabulary, self.traits.context_size)
        self.chat = ChatPrompts(vocabulary, self.raw, templates, chat_defaults)
        self.heals_by_default = heals_by_default
        self.cutting_step = None if cuts_in_steps else 1
        self._was_quantized = was_quantized

    @cached_property
    def markers(self) -> Markers:
        spellings = self.vocabulary.named_spellings
        added_bos = spellings.get("bos_token", "") if self.vocabulary.conventions.prefix else ""
        return find_markers(self.chat, added_bos, spellings.get("eos_token", ""))

    def profile(self) -> Profile:
        return Profile(
            context_size=self.traits.context_size,
            is_causal=self.traits.causal,
            width=self.width,
            text=text_profile(self.vocabulary, self.chat),
            vocabulary_size=self.traits.vocabulary_size,
            slots=self.engine.slots,
        )

    def start(self, request: Request, new_parser: Callable[[], ReplyParser] = ReplyParser) -> Run:
        if self._was_quantized and request.prompt_logprobs is not None:
            request = replace(request, warnings=(*request.warnings, _QUANTIZED_SCORES))
        return Run(self.engine.submit(request), new_parser)
