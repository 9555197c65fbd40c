"""A model's chat template, with what probing it has shown, in terms of the model's own tokens."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sayso.prompts.formats.lark import Controls
from sayso.prompts.formats.probes import Prober
from sayso.prompts.reasoning import ReasoningControls
from sayso.prompts.rendering import Renderer
from sayso.prompts.template import ChatTemplate
from sayso.text.vocabulary import Vocabulary

_REMEMBERED_VARIANTS = 16
_LONGEST_SETTING = 64  # a longer variable is text to show, and does not choose a format


class Variant:
    """A template under one set of variables, which can change its markers."""

    def __init__(
        self,
        template: ChatTemplate,
        variables: Mapping[str, Any],
        vocabulary: Vocabulary,
        placeholder: str,
    ) -> None:
        renderer = Renderer(template, variables, vocabulary, placeholder)
        self.render = renderer.render
        self.format = format = renderer.format
        texts = "\n".join([*format.texts_around_content(), *format.calls.texts()])
        usable = vocabulary.controls - vocabulary.ends
        self.controls = Controls(
            {text: id for text, id in vocabulary.added.items() if id in usable and text in texts}
        )
        closing: list[int] = []
        for index, piece in enumerate(self.controls.split(format.thought.close.rstrip())):
            closing += (
                [self.controls.ids[piece]] if index % 2 else vocabulary.encode_fragment(piece)
            )
        self.reasoning_close = tuple(closing)

    def shown_controls(self, has_calls: bool) -> frozenset[int]:
        texts = "\n".join(self.format.texts_around_content())
        return frozenset(id for text, id in self.controls.ids.items() if has_calls or text in texts)


class ProbedTemplate:
    def __init__(self, source: str, vocabulary: Vocabulary, placeholder: str = "") -> None:
        self._template = template = ChatTemplate(source, vocabulary.named_spellings)
        self.reasoning = ReasoningControls(Prober(template, {}))
        self._variant = lru_cache(_REMEMBERED_VARIANTS)(
            lambda variables: Variant(template, json.loads(variables), vocabulary, placeholder)
        )
        self.variant({})  # checked at load

    def variant(self, variables: Mapping[str, Any]) -> Variant:
        settings = {
            name: value
            for name, value in variables.items()
            if name in self._template.names
            if isinstance(value, str | int | float | None) and len(str(value)) <= _LONGEST_SETTING
        }
        return self._variant(json.dumps(settings, sort_keys=True))
