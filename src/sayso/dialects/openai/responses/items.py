"""The items of an input, and the messages that they amount to."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

import sayso.limits as limits
from sayso.api.fields import Fields
from sayso.api.fields.messages import Content, read_arguments, text_of
from sayso.api.fields.tools import Name
from sayso.dialects.openai.responses.tools import Tools, full_name
from sayso.dialects.route import Json
from sayso.prompts.conversation import past_call

_BOOKKEEPING = frozenset({"id", "status", "phase", "caller"})
_HOSTED = re.compile(r"(?!function_|custom_tool_)\w+_(call|output)|mcp_\w+")


class MessageItem(Fields):
    inert = _BOOKKEEPING

    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    """Who speaks."""
    content: Content
    """A text, or parts that are texts and images."""


class CallItem(Fields):
    inert = _BOOKKEEPING | {"parsed_arguments"}

    type: Literal["function_call"]
    call_id: str
    """What its result gives as `call_id`."""
    name: str
    """The tool that was called."""
    namespace: str | None = None
    """The tool's namespace, if it has one."""
    arguments: str
    """The text of a JSON object."""


class CustomCallItem(Fields):
    inert = _BOOKKEEPING

    type: Literal["custom_tool_call"]
    call_id: str
    """What its result gives as `call_id`."""
    name: str
    """The tool that was called."""
    namespace: str | None = None
    """The tool's namespace, if it has one."""
    input: str
    """The text that it was given."""


class ResultItem(Fields):
    inert = _BOOKKEEPING | {"name", "namespace"}  # the call has them

    type: Literal["function_call_output", "custom_tool_call_output"]
    """Whether a function or a custom tool gave it."""
    call_id: str
    """The call that it answers."""
    output: Content
    """A text, or parts that are texts and images."""


class Thought(Fields):
    type: Literal["reasoning_text", "text"]
    """Both mean the same."""
    text: str
    """A part of the thought."""


class ReasoningItem(Fields):
    inert = _BOOKKEEPING | {"summary", "encrypted_content"}

    type: Literal["reasoning"]
    content: list[Thought] = []
    """An earlier thought, which the model sees if the template shows those."""


class ItemReference(Fields):
    """Stands for an output item of a stored response."""

    type: Literal["item_reference"] = "item_reference"
    id: str
    """The item's own."""


class ToolsItem(Fields):
    inert = _BOOKKEEPING | {"role"}

    type: Literal["additional_tools"]
    tools: Tools
    """Added to the body's `tools`, for this request."""


class HostedItem(Fields, extra="ignore"):
    """A hosted tool's call or result. It is left out, with a warning."""

    type: Name
    """Such as `web_search_call`."""


def _kind(item: Any) -> str:
    """A tag is part of an error's location, so it must not look like one of the item's fields."""
    if not isinstance(item, dict):
        return "<message>"
    type = item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message")
    if type in ("function_call_output", "custom_tool_call_output"):
        return "<result>"
    return "<hosted>" if isinstance(type, str) and _HOSTED.fullmatch(type) else f"<{type}>"


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Item = Annotated[
    Annotated[MessageItem, Tag("<message>")]
    | Annotated[CallItem, Tag("<function_call>")]
    | Annotated[CustomCallItem, Tag("<custom_tool_call>")]
    | Annotated[ResultItem, Tag("<result>")]
    | Annotated[ReasoningItem, Tag("<reasoning>")]
    | Annotated[ItemReference, Tag("<item_reference>")]
    | Annotated[ToolsItem, Tag("<additional_tools>")]
    | Annotated[HostedItem, Tag("<hosted>")],
    Discriminator(
        _kind,
        custom_error_type="unknown_item",
        custom_error_message="sayso reads only messages, reasoning, tools, their calls and "
        "results, and references to items",
    ),
]
Items = Annotated[list[Item], Field(max_length=limits.MESSAGES), BeforeValidator(_as_items)]


class Output(Fields):
    """What a response gave, read as a later one's input."""

    items: list[Item]


def as_messages(items: Iterable[Item]) -> list[Json]:
    """An assistant's reasoning, text and calls are separate items, but one message."""
    messages: list[Json] = []

    def assistant(part: str) -> Json:
        last = messages[-1] if messages else {}
        parts = ("reasoning_content", "content", "tool_calls")
        taken = part != "tool_calls" and last.keys() & parts[parts.index(part) :]
        if last.get("role") != "assistant" or taken:
            messages.append({"role": "assistant"})
        return messages[-1]

    for item in items:
        if isinstance(item, ResultItem):
            result = {"tool_call_id": item.call_id, "content": text_of(item.output)}
            messages.append({"role": "tool", **result})
        elif isinstance(item, CallItem | CustomCallItem):
            assistant("tool_calls").setdefault("tool_calls", []).append(_call(item))
        elif isinstance(item, ReasoningItem):
            if thoughts := "\n".join(thought.text for thought in item.content):
                assistant("reasoning_content")["reasoning_content"] = thoughts
        elif isinstance(item, MessageItem) and item.role == "assistant":
            assistant("content")["content"] = text_of(item.content)
        elif isinstance(item, MessageItem):
            messages.append({"role": item.role, "content": text_of(item.content)})
    return [{"content": ""} | message for message in messages]


def _call(item: CallItem | CustomCallItem) -> Json:
    name = full_name(item.namespace, item.name)
    if isinstance(item, CustomCallItem):
        return past_call(item.call_id, name, item.input, custom=True)
    return past_call(item.call_id, name, read_arguments(item.arguments))
