"""From a conversation to a prompt, and to what is needed to constrain and read the reply."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sayso.engine.request import Notice, Prompt, Request, Sections
from sayso.errors import RequestError
from sayso.models.vision.encoder import NoVision, VisionEncoder
from sayso.prompts.conversation import ChatDefaults, Conversation, Messages, Tool
from sayso.prompts.fitting import Fit
from sayso.prompts.formats.description import Start
from sayso.prompts.formats.offer import offer
from sayso.prompts.formats.reply_grammar import ReplyGrammar
from sayso.prompts.formats.reply_reader import ReplyReader
from sayso.prompts.images import ImagePrompts
from sayso.prompts.places import Places
from sayso.prompts.probed import ProbedTemplate, Variant
from sayso.prompts.raw import RawPrompts
from sayso.prompts.reasoning import Settings
from sayso.sampling.grammar import Grammar
from sayso.text.reply_parser import ReplyParser
from sayso.text.vocabulary import Vocabulary

_NEW_TURN = Notice(
    "new_assistant_turn",
    "The chat ends with an assistant message, and the reply is a new one. To continue that "
    "message, set continue_final_message, or serve with --prefill-assistant.",
)
_NO_THOUGHTS = Notice(
    "setting_not_in_template",
    "This model's chat template has no reasoning, so switching it on has no effect.",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    prompt: Prompt
    grammar: Grammar | None
    sections: Sections
    shown_controls: frozenset[int]  # those that the parser needs to see
    stops: tuple[str, ...]
    warnings: tuple[Notice, ...]

    def request(self, base: Request) -> Request:
        """`base` has the client's sampling and limits."""
        return replace(
            base,
            prompts=(self.prompt,),
            grammar=self.grammar,
            sections=self.sections,
            stops=base.stops + self.stops,
            shown_controls=base.shown_controls | self.shown_controls,
            warnings=base.warnings + self.warnings,
            prompt_param="messages",
        )

    def new_parser(self) -> ReplyParser:
        return self.sections.new_parser()


class FormatSummary(NamedTuple):
    """A line on each, for people."""

    calls: str
    reasoning: str
    is_generic: bool  # the template has no calls of its own that sayso can use


def summarize_format(vocabulary: Vocabulary, sources: Mapping[str, str]) -> FormatSummary | None:
    """None if there is no template."""
    if not (source := sources.get("tool_use") or sources.get("default")):
        return None
    template = ProbedTemplate(source, vocabulary)
    format = template.variant(template.reasoning.switched_on).format
    reasoning = "; ".join(filter(None, [str(format.thought), str(template.reasoning)]))
    return FormatSummary(str(format.calls), reasoning, format.is_generic)


class ChatPrompts:
    def __init__(
        self,
        vocabulary: Vocabulary,
        raw: RawPrompts,
        sources: Mapping[str, str],
        defaults: ChatDefaults | None = None,
        vision: VisionEncoder | NoVision | None = None,
    ) -> None:
        self.images = ImagePrompts(vocabulary, vision or NoVision())
        self.sees = isinstance(vision, VisionEncoder)
        self._vocabulary = vocabulary
        self._raw = raw
        self._defaults = defaults or ChatDefaults()
        self._templates = {
            name: ProbedTemplate(source, vocabulary, self.images.placeholder)
            for name, source in sources.items()
            if name in ("default", "tool_use")
        }
        self.source = sources.get("default")

    @property
    def reasons(self) -> bool:
        """Whether the template has a place for reasoning, or a switch for it."""
        if not (template := self._templates.get("default")):
            return False
        switched_on = template.reasoning.switched_on
        return bool(switched_on) or not template.variant({}).format.thought.is_guess

    def text(self, conversation: Conversation) -> str:
        conversation, variant, settings = self._settle(conversation)
        text = self._render(conversation, variant, settings)[0]
        return self._vocabulary.unshield(self.images.with_placeholders(text))

    def tokens(self, conversation: Conversation, wrap: bool = False) -> list[int]:
        conversation, variant, settings = self._settle(conversation)
        text = self._render(conversation, variant, settings)[0]
        shown = self.images.laid_out(text, conversation.images)
        prompt = Prompt(tokens=tuple(self._with_prefix(self._vocabulary.encode(shown, wrap=wrap))))
        return list(self.images.placed(prompt, text, conversation.images, "messages").tokens)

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
            shown = text
            if messages is not conversation.messages:
                shown, _ = self._render(replace(conversation, messages=messages), variant, settings)
            numbered, shown = shown, self.images.laid_out(shown, conversation.images)
            tokens = self._raw.encode(shown, wrap=wrap, param="messages", will_cut=bool(fit))
            if conversation.continue_final_message:
                prompt = self._raw.finish(self._with_prefix(tokens), shown, heal)
            else:
                prompt = Prompt(tokens=tuple(self._with_prefix(tokens)))
            prompt = self.images.placed(prompt, numbered, conversation.images, "messages")
            places = Places(self._vocabulary, prompt.tokens, conversation.messages, messages)
            return replace(prompt, message_at=places.message_at)

        conversation, variant, settings = self._settle(conversation)
        text, notices = self._render(conversation, variant, settings)
        if fit and fit.whole_turns:
            prompt = fit.drop_turns(conversation.messages, prompt_of)
        else:
            prompt = self._raw.cut(prompt_of(conversation.messages), fit)

        format, start = variant.format, self._start(conversation, variant, text)
        if start == "free" and format.thought.is_guess and (grammar or conversation.must_call):
            start = "answer"
        offers = {tool.name: offer(tool) for tool in conversation.callable}
        reader = ReplyReader(format, start, offers, is_constrained=grammar is not None)
        has_markup = start in ("free", "thinking") or format.content_opens or format.content_close
        if conversation.tools or (grammar and has_markup):
            parallel = conversation.parallel_calls
            rules = ReplyGrammar(format, variant.controls, start, [*offers.values()], parallel)
            notices += _relaxations(conversation.callable, rules.relaxed)
            grammar = rules.build(grammar, conversation.must_call, bool(conversation.tools))
        return Turn(
            prompt=prompt,
            grammar=grammar,
            sections=Sections(
                new_parser=reader.new_parser,
                reasoning_budget=settings.budget,
                reasoning_close=variant.reasoning_close,
            ),
            shown_controls=variant.shown_controls(has_calls=bool(offers)),
            stops=self._vocabulary.conventions.chat_stops,
            warnings=(*settings.warnings, *notices),
        )

    def _with_images_taken(self, conversation: Conversation) -> Conversation:
        given = conversation.messages
        texts, images = self.images.take([each.get("content") or "" for each in given], "messages")
        if not images:
            return conversation
        messages = [{**each, "content": text} for each, text in zip(given, texts, strict=True)]
        return replace(conversation, messages=messages, images=images)

    def _settle(self, conversation: Conversation) -> tuple[Conversation, Variant, Settings]:
        name = "tool_use" if conversation.tools and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise RequestError(
                "This model has no chat template: use completions, or give one with "
                "--chat-template FILE.",
                "messages",
                code="no_chat_template",
            )
        template, conversation = self._templates[name], self._with_images_taken(conversation)
        settings = template.reasoning.settle(conversation, self._defaults)
        settings = settings._replace(variables=self._shield(settings.variables))
        if conversation.reasoning.enabled and not self.reasons:
            settings = settings._replace(warnings=(*settings.warnings, _NO_THOUGHTS))
        last = conversation.messages[-1]
        is_open = last["role"] == "assistant" and not last.get("tool_calls")
        is_unsaid = conversation.continue_final_message is None
        if is_open and is_unsaid and conversation.add_generation_prompt:
            if self._defaults.prefill_assistant:
                conversation = replace(conversation, continue_final_message=True)
            else:
                settings = settings._replace(warnings=(*settings.warnings, _NEW_TURN))
        return conversation, template.variant(settings.variables), settings

    def _start(self, conversation: Conversation, variant: Variant, text: str) -> Start:
        if not conversation.continue_final_message:
            return variant.format.start_after(text)
        begun, thought = conversation.messages[-1]["content"], variant.format.thought
        is_open = begun.rfind(thought.open.strip()) > begun.rfind(thought.close.strip())
        return "thinking" if is_open else "content"

    def _render(
        self, conversation: Conversation, variant: Variant, settings: Settings
    ) -> tuple[str, list[Notice]]:
        """Only the template's own control tokens are left unshielded."""
        messages, continues = list(conversation.messages), conversation.continue_final_message
        end = secrets.token_hex(16)
        if continues:
            messages[-1] = {**messages[-1], "content": f"{messages[-1]['content']}{end} "}
        tools = [tool.for_template() for tool in conversation.tools]
        prompts = conversation.add_generation_prompt and not continues
        variables = {**settings.variables, "add_generation_prompt": prompts}
        text, notices = variant.render(self._shield(messages), self._shield(tools), variables)
        if not continues:
            return text, notices
        text, found, rest = text.partition(end)
        if not found:
            raise RequestError("The chat template leaves out the final message.", "messages")
        return text if rest.startswith(" ") else text.rstrip(), notices  # as the template trims it

    def _with_prefix(self, tokens: list[int]) -> list[int]:
        conventions = self._vocabulary.conventions
        prefix = list(conventions.prefix) if conventions.prefixes_chats else []
        return tokens if tokens[: len(prefix)] == prefix else prefix + tokens

    def _shield(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._vocabulary.shield(value)
        if isinstance(value, Mapping):
            return {self._shield(key): self._shield(item) for key, item in value.items()}
        return [self._shield(item) for item in value] if isinstance(value, list) else value


def _relaxations(tools: Sequence[Tool], relaxed: Mapping[str, Sequence[str]]) -> list[Notice]:
    notices = []
    for tool in tools:
        if not (parts := relaxed[tool.name]):
            continue
        if tool.strict:
            raise RequestError(
                f"The strict tool {tool.name} cannot be enforced, because of {parts[0]}. Without "
                "strict, the rest of its schema is.",
                tool.param,
                code="invalid_constraint",
            )
        listed = "; ".join(parts[:8]) + f"; and {len(parts) - 8} more" * (len(parts) > 8)
        notices.append(Notice("schema_relaxed", f"Not enforced in the tool {tool.name}: {listed}."))
    return notices
