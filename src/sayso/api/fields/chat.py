"""A conversation to answer."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields.base import Fields, Flat
from sayso.api.fields.messages import Message
from sayso.api.fields.options import Alternatives, Options
from sayso.api.fields.tools import ToolFields
from sayso.api.generation import Generation
from sayso.engine.request import Notice
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.conversation import Conversation, Messages, Reasoning


def _in_lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Effort = Annotated[
    Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
    BeforeValidator(_in_lower_case),
    Field(description="How long to reason, if the template has such a setting. `none` is off."),
]
Verbosity = Annotated[
    Literal["low", "medium", "high"] | None,
    BeforeValidator(_in_lower_case),
    Field(description="How much to say, if the chat template has such a setting."),
]


class TemplateFields(Fields):
    """How messages become a prompt, whatever their shape on the wire."""

    aliases = {
        "thinking_budget_tokens": "reasoning_budget_tokens",
        "thinking_token_budget": "reasoning_budget_tokens",
    }

    chat_template_kwargs: dict[str, Any] = {}
    """Variables for the chat template, such as `enable_thinking`. They take precedence over
    `--chat-template-kwargs`."""
    add_generation_prompt: bool | None = None
    """End the prompt with the start of a new turn."""
    continue_final_message: bool | None = None
    """Go on with the last message. Not with `add_generation_prompt`."""
    reasoning_budget_tokens: int | None = Field(default=None, ge=-1, le=2**31)
    """Close the reasoning after so many tokens; -1 is no limit. Default `--reasoning-budget`."""

    def conversation(
        self,
        messages: Messages,
        effort: str | None = None,
        summary: str | None = None,
        verbosity: str | None = None,
    ) -> Conversation:
        continues = self.continue_final_message
        if continues and self.add_generation_prompt:
            raise RequestError(
                "continue_final_message and add_generation_prompt cannot both be true.",
                "continue_final_message",
            )
        if continues is None and self.add_generation_prompt is not None:
            continues = False  # the client has said how the prompt ends
        return Conversation(
            messages=messages,
            reasoning=Reasoning(
                effort=effort, budget=self.reasoning_budget_tokens, summary=summary
            ),
            verbosity=verbosity,
            variables=self.chat_template_kwargs,
            add_generation_prompt=self.add_generation_prompt is not False and not continues,
            continue_final_message=continues,
        )


class Prefilling(TemplateFields):
    """For an API in which a final assistant message is the start of the reply."""

    def conversation(
        self,
        messages: Messages,
        effort: str | None = None,
        summary: str | None = None,
        verbosity: str | None = None,
    ) -> Conversation:
        usual, last = super().conversation(messages, effort, summary, verbosity), messages[-1]
        is_open = last["role"] == "assistant" and not last.get("tool_calls")
        if not is_open or usual.continue_final_message is not None:
            return usual
        if last["content"] or len(messages) == 1:
            return replace(usual, continue_final_message=True, add_generation_prompt=False)
        return replace(usual, messages=messages[:-1], continue_final_message=False)


class ConversationFields(Fields):
    messages: Annotated[list[Message], Field(min_length=1, max_length=limits.MESSAGES)]
    """The conversation, whose roles are fitted to the template. It may have images, but no
    audio or files. A control token's spelling stays plain text."""
    calling: Flat[ToolFields]
    rendering: Flat[TemplateFields]
    reasoning_effort: Effort = None
    verbosity: Verbosity = None
    add_special_tokens: bool = False
    """Add the tokenizer's BOS and the like."""

    def conversation(self) -> Conversation:
        messages = [message.plain(number) for number, message in enumerate(self.messages)]
        return self.calling.added_to(
            self.rendering.conversation(messages, self.reasoning_effort, None, self.verbosity)
        )


class OptionalConversation(ConversationFields):
    """For a route that takes a text instead."""

    messages: Annotated[list[Message], Field(max_length=limits.MESSAGES)] = []


class ChatFields(Fields):
    chat: Flat[ConversationFields]
    logprobs: bool = False
    """Return the logprob of each token."""
    top_logprobs: Alternatives = 0
    """The number of alternatives to return for each token. It needs `logprobs`."""

    def generation(
        self, model: LoadedModel, options: Options, warnings: tuple[Notice, ...]
    ) -> Generation:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        conversation, wrap = self.chat.conversation(), self.chat.add_special_tokens
        generation = options.generation(model, conversation, warnings, wrap)
        return replace(generation, logprobs=self.top_logprobs if self.logprobs else None)
