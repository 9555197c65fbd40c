"""A request to /v1/messages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import Prefilling
from sayso.api.fields.constraints import Schema, only_one
from sayso.api.fields.limits import Count
from sayso.api.fields.options import Options
from sayso.api.generation import Generation
from sayso.dialects.anthropic import blocks
from sayso.dialects.anthropic.errors import NO_THREADS
from sayso.dialects.anthropic.tools import AnyTool, Toolbox, ToolChoice
from sayso.dialects.pacing import Pacing
from sayso.dialects.route import left_out
from sayso.engine.request import Notice
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.conversation import Conversation
from sayso.sampling.grammar import json_schema

_NOT_EDITED = Notice(
    "context_not_edited",
    'context_management was not applied: the model sees the whole chat. "truncation": "auto" '
    "drops the oldest turns of one that is too long.",
)


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    """`enabled` and `adaptive` switch reasoning on, and the others off."""
    budget_tokens: Count | None = None
    """Close a thought after so many tokens."""
    display: Literal["summarized", "omitted", "updates"] = "summarized"
    """Unless `summarized`, the thought is only in its block's signature."""


class Format(Fields):
    type: Literal["json_schema"]
    definition: Schema = Field(alias="schema")
    """A JSON schema that the reply fits."""


class OutputConfig(blocks.TurnSettings):
    format: Format | None = None
    """Hold the reply to a JSON schema."""


class Edit(Fields, extra="ignore"):
    type: str
    """The kind of edit."""
    keep: Any = None
    """What it spares. Keeping `all` thinking changes nothing, and gives no warning."""

    @property
    def is_neutral(self) -> bool:
        return self.type.startswith("clear_thinking") and self.keep in ("all", {"type": "all"})


class ContextManagement(Fields):
    edits: list[Edit] = []
    """Those that would change the prompt give the warning `context_not_edited`."""


class MessagesBody(Fields):
    unsupported = {
        "n": (1,),
        "prompt_logprobs": (),
        "container": (),
        "mcp_servers": ([],),
        "compaction": (),
    }
    # These identify, bill or route a request at Anthropic, and change no reply.
    inert = frozenset(
        {"metadata", "service_tier", "speed", "inference_geo", "billing_policy", "cache_control"}
        | {"user_profile_id", "workspace_id", "fallbacks", "fallback_credit_token"}
    )
    aliases = {"stop_sequences": "stop"}

    model: str | None = None
    """One of those that `/v1/models` lists. An unknown name that starts with `claude` means the
    first that can chat."""
    system: blocks.Texts = []
    """The system prompt: a text, or blocks of text."""
    messages: Annotated[list[blocks.Message], Field(min_length=1, max_length=limits.MESSAGES)]
    """The conversation. A final assistant message is continued."""
    tools: Annotated[list[AnyTool], Field(max_length=limits.TOOLS)] = []
    """The tools that the model is shown."""
    tool_choice: ToolChoice = ToolChoice(type="auto")
    """Whether the reply may, must or must not call a tool, or which. It is enforced."""
    thinking: Thinking | None = None
    """Whether the model reasons first. Unless asked, it does not."""
    output_config: OutputConfig = OutputConfig()
    """The effort of reasoning, and a schema for the reply."""
    output_format: Format | None = None
    """As `output_config.format`."""
    context_management: ContextManagement = ContextManagement()
    """Not applied. It gives a warning if it would have changed anything."""
    stream: bool = False
    """Send the reply in pieces, which join to exactly the unstreamed text."""
    pacing: Flat[Pacing]
    rendering: Flat[Prefilling]
    options: Flat[Options]

    @model_validator(mode="before")
    @classmethod
    def _refuse_threads(cls, values: Any) -> Any:
        """Before anything else, since a turn of a thread is not a whole request."""
        if isinstance(values, dict) and values.get("thread") is not None:
            message = "thread is not supported: send the whole chat, whose start is cached."
            raise RequestError(message, "thread", code=NO_THREADS)
        return values

    @property
    def hides_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.display != "summarized"

    def generation(self, model: LoadedModel) -> Generation:
        toolbox = Toolbox(self.tools, self.tool_choice)
        conversation = self._conversation(toolbox)
        warnings = (*self.unknown_fields(), *self._not_applied(toolbox))
        usual = self.options.generation(model, conversation, warnings)
        formats = {
            "output_config.format": self.output_config.format,
            "output_format": self.output_format,
        }
        schemas = [json_schema(each.definition, name) for name, each in formats.items() if each]
        return replace(usual, constraint=only_one(usual.constraint, *schemas))

    def _conversation(self, toolbox: Toolbox) -> Conversation:
        if not (turns := list(blocks.plain_messages(self.messages, toolbox))):
            raise RequestError("messages has nothing for the model to read.", "messages")
        efforts = [self.output_config, *(message.output_config for message in self.messages)]
        effort = next((each.effort for each in reversed(efforts) if each.effort), None)
        system = blocks.system_message(self.system, toolbox)
        plain = self.rendering.conversation(system + turns, effort)
        reasoning, thinking = replace(plain.reasoning, is_opt_in=True), self.thinking
        if thinking:
            budget = reasoning.budget if thinking.budget_tokens is None else thinking.budget_tokens
            is_on = thinking.type in ("enabled", "adaptive")
            reasoning = replace(reasoning, enabled=is_on, budget=budget)
        return toolbox.added_to(replace(plain, reasoning=reasoning))

    def _not_applied(self, toolbox: Toolbox) -> Iterator[Notice]:
        content = (block for message in self.messages for block in message.content)
        foreign = [block.type for block in content if isinstance(block, blocks.Foreign)]
        reason = "only Anthropic's servers have them"
        yield from left_out("tool_left_out", "Tools", toolbox.hosted, reason)
        yield from left_out("item_left_out", "Blocks", foreign, reason)
        if not all(edit.is_neutral for edit in self.context_management.edits):
            yield _NOT_EDITED
