"""What a chat request asks for, whichever dialect it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sayso.images.image import Image
from sayso.sampling.grammar import Grammar

# In the shape that transformers gives to templates: `role` (system, developer, user, assistant or
# tool) and `content`, and maybe `name`, `reasoning_content`, `tool_calls` and `tool_call_id`.
# Images lie within `content`, as `images.inline` writes them.
Message = Mapping[str, Any]
Messages = Sequence[Message]

CUSTOM_INPUT = "input"  # a model sees a custom tool as a function with this one parameter


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    name: str
    description: str | None = None
    parameters: Mapping[str, Any] | None = None
    strict: bool = False  # refuse a schema that cannot be enforced, instead of relaxing it
    custom: bool = False  # its input is free text, not JSON
    grammar: Grammar | None = None  # of a custom tool's input
    param: str = "tools"  # the field to blame

    @property
    def schema(self) -> Mapping[str, Any] | None:
        if not self.custom:
            return self.parameters
        about = "The tool's input, as plain text."
        if self.grammar:
            about += f" It must match this Lark grammar:\n{self.grammar.source}"
        properties = {CUSTOM_INPUT: {"type": "string", "description": about}}
        return {"type": "object", "properties": properties, "required": [CUSTOM_INPUT]}

    def for_template(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.schema}
        given = {key: value for key, value in function.items() if value is not None}
        return {"type": "function", "function": given}


@dataclass(frozen=True, slots=True, kw_only=True)
class Reasoning:
    """None leaves a setting to the server, and then to the template."""

    enabled: bool | None = None
    effort: str | None = None  # "none" switches reasoning off
    budget: int | None = None  # tokens; -1 is no limit
    summary: str | None = None
    is_opt_in: bool = False  # off, and not left to the template, if neither says


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation:
    messages: Messages
    images: Sequence[Image] = ()  # once they have been taken out of the messages
    tools: Sequence[Tool] = ()  # all that the model is shown
    callable: Sequence[Tool] = ()  # those that this reply may call
    must_call: bool = False
    parallel_calls: bool = True
    reasoning: Reasoning = Reasoning()
    verbosity: str | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool = True
    # None: the server's setting decides whether a final assistant message is continued.
    continue_final_message: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatDefaults:
    """The server's settings, for requests that do not say."""

    reasoning: Reasoning = Reasoning()
    variables: Mapping[str, Any] = field(default_factory=dict)
    prefill_assistant: bool = False


def past_call(
    id: str, name: str, arguments: Mapping[str, Any] | str, custom: bool = False
) -> dict[str, Any]:
    """An item of a message's `tool_calls`. Arguments that are not JSON are given as text."""
    given = {CUSTOM_INPUT: arguments} if custom else arguments
    return {"id": id, "type": "function", "function": {"name": name, "arguments": given}}
