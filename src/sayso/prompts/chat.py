"""From a conversation to a prompt, and to what is needed to constrain and read the reply."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sayso.engine.request import Prompt, Request
from sayso.errors import RequestError
from sayso.prompts import tools
from sayso.prompts.conversation import ChatDefaults, Conversation, Messages, Tool
from sayso.prompts.fitting import Fit
from sayso.prompts.raw import RawPrompts
from sayso.prompts.reply_grammar import ReplyGrammar, marker_tokens
from sayso.prompts.template import ChatTemplate
from sayso.sampling.grammar import Grammar
from sayso.text.reply_parser import END_THINK, THINK, CallFormat, ReplyParser, Thinking
from sayso.text.vocabulary import Vocabulary

__all__ = ["ChatPrompts", "Conversation", "FormatSummary", "Turn", "summarize_format"]


class Turn(NamedTuple):
    prompt: Prompt
    grammar: Grammar | None
    thinking: Thinking
    calls: CallFormat | None
    shown_controls: frozenset[int]
    stops: tuple[str, ...]

    def request(self, base: Request) -> Request:
        """`base` has the client's sampling and limits."""
        return replace(
            base,
            prompts=(self.prompt,),
            grammar=self.grammar,
            stops=base.stops + self.stops,
            shown_controls=base.shown_controls | self.shown_controls,
            prompt_param="messages",
        )

    def new_parser(self) -> ReplyParser:
        return ReplyParser(self.thinking, self.calls)


class FormatSummary(NamedTuple):
    """A line on each, for people."""

    calls: str
    reasoning: str
    is_generic: bool  # the template has no calls of its own that sayso can use


def summarize_format(vocabulary: Vocabulary, sources: Mapping[str, str]) -> FormatSummary | None:
    """None if there is no template."""
    if not (source := sources.get("tool_use") or sources.get("default")):
        return None
    format = tools.native_format(source)
    calls = f"JSON after {(format or tools.HERMES).opener}"
    return FormatSummary(calls, THINK if END_THINK in source else "none", format is None)


class ChatPrompts:
    def __init__(
        self,
        vocabulary: Vocabulary,
        raw: RawPrompts,
        sources: Mapping[str, str],
        defaults: ChatDefaults | None = None,
    ) -> None:
        self._defaults = defaults or ChatDefaults()
        self._vocabulary = vocabulary
        self._raw = raw
        self._markers = marker_tokens(vocabulary)
        self._templates = {
            name: ChatTemplate(source, vocabulary.named_spellings)
            for name, source in sources.items()
            if name in ("default", "tool_use")
        }
        self.source = sources.get("default")

    def text(self, conversation: Conversation) -> str:
        return self._vocabulary.unshield(self._render(conversation))

    def tokens(self, conversation: Conversation, wrap: bool = False) -> list[int]:
        return self._vocabulary.encode(self._render(conversation), wrap=wrap)

    def build(
        self,
        conversation: Conversation,
        grammar: Grammar | None = None,
        *,
        wrap: bool = False,
        heal: bool = False,
        fit: Fit | None = None,
    ) -> Turn:
        def prompt_of(messages: Messages) -> Prompt:
            is_whole = messages is conversation.messages
            shown = text if is_whole else self._render(replace(conversation, messages=messages))
            tokens = self._raw.encode(shown, wrap=wrap, param="messages", will_cut=bool(fit))
            if conversation.continue_final_message:
                return self._raw.finish(tokens, shown, heal)
            return Prompt(tokens=tuple(tokens))

        text = self._render(conversation)
        if fit and fit.whole_turns:
            prompt = fit.drop_turns(conversation.messages, prompt_of)
        else:
            prompt = self._raw.cut(prompt_of(conversation.messages), fit)

        source = self._template(conversation).source
        thinking = self._thinking(conversation, text, source)
        format = (tools.native_format(source) or tools.HERMES) if conversation.tools else None
        functions = [
            t.for_template()["function"] if isinstance(t, Tool) else t
            for t in conversation.callable
        ]
        grammar = ReplyGrammar(self._vocabulary, thinking, format).build(
            grammar, functions, conversation.must_call, conversation.parallel_calls
        )
        if thinking == "no" and grammar is None and not conversation.continue_final_message:
            thinking = "possible"  # a model can think without its template saying so
        calls = format if conversation.callable else None
        return Turn(
            prompt, grammar, thinking, calls, self._markers, self._vocabulary.conventions.chat_stops
        )

    def _thinking(self, conversation: Conversation, text: str, source: str) -> Thinking:
        if conversation.continue_final_message:
            begun = conversation.messages[-1]["content"]
            return "open" if begun.rfind(THINK) > begun.rfind(END_THINK) else "no"
        if text.rstrip().endswith(THINK):
            return "open"
        return "possible" if END_THINK in source and not text.rstrip().endswith(END_THINK) else "no"

    def _template(self, conversation: Conversation) -> ChatTemplate:
        name = "tool_use" if conversation.tools and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise RequestError(
                "This model has no chat template: use completions, or give one with "
                "--chat-template FILE.",
                "messages",
            )
        return self._templates[name]

    def _render(self, conversation: Conversation) -> str:
        """Only the template's own control tokens are left unshielded."""
        template = self._template(conversation)
        messages = [
            {**m, "role": "system"} if m["role"] == "developer" else m
            for m in conversation.messages
        ]
        offered = [t.for_template() if isinstance(t, Tool) else t for t in conversation.tools]
        format = tools.native_format(template.source)
        if format is None:
            messages, offered = tools.as_plain_messages(messages, offered), []
        elif format is tools.MISTRAL:
            messages = [tools.with_short_ids(message) for message in messages]

        end = secrets.token_hex(16)
        if conversation.continue_final_message:
            messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}{end} "}
        variables = {
            **self._defaults.variables,
            **conversation.variables,
            "tools": offered or None,
            "add_generation_prompt": conversation.add_generation_prompt,
        }
        text = template.render(self._shield(messages), self._shield(variables))
        if not conversation.continue_final_message:
            return text
        text, found, rest = text.partition(end)
        if not found:
            raise RequestError("The chat template leaves out the final message.", "messages")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims it

    def _shield(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._vocabulary.shield(value)
        if isinstance(value, Mapping):
            return {self._shield(key): self._shield(item) for key, item in value.items()}
        return [self._shield(item) for item in value] if isinstance(value, list) else value
