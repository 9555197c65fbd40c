"""A request to /v1/responses, as the chat request that it amounts to."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.constraint_options import NamedSchema
from sayso.api.fields import Fields
from sayso.api.messages import Content, Function, text_of
from sayso.api.options import Alternatives, Options
from sayso.dialects.openai.envelope import BOOKKEEPING
from sayso.dialects.route import Json

_ITEM_BOOKKEEPING = frozenset({"id", "status", "phase"})


class MessageItem(Fields):
    inert = _ITEM_BOOKKEEPING

    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(Fields):
    inert = _ITEM_BOOKKEEPING | {"parsed_arguments"}

    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class ResultItem(Fields):
    inert = _ITEM_BOOKKEEPING

    type: Literal["function_call_output"]
    call_id: str
    output: Content


class Thought(Fields):
    type: Literal["reasoning_text"]
    text: str


class ReasoningItem(Fields):
    inert = _ITEM_BOOKKEEPING | {"summary", "encrypted_content"}

    type: Literal["reasoning"]
    content: list[Thought] = []


def _as_items(value: Any) -> Any:
    items = [{"role": "user", "content": value}] if isinstance(value, str) else value
    if not isinstance(items, list):
        return items
    return [
        item | {"type": item.get("type") or "message"} if isinstance(item, dict) else item
        for item in items
    ]


Item = Annotated[MessageItem | CallItem | ResultItem | ReasoningItem, Field(discriminator="type")]


class FunctionTool(Function):
    type: Literal["function"]


class TextFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]


class TextSettings(Fields):
    unsupported = {"verbosity": ("medium",)}

    format: TextFormat | None = None


class Reasoning(Fields):
    unsupported = {"effort": ("medium",), "summary": ("auto",)}


class ResponsesBody(Options):
    unsupported = {
        "n": (1,),
        "prompt_logprobs": (),
        "background": (False,),
        "conversation": (),
        "prompt": (),
        "max_tool_calls": (),
    }
    inert = BOOKKEEPING - {"metadata"} | {"stream_options"}
    aliases = {"max_output_tokens": "max_tokens"}

    model: str | None = None
    input: Annotated[list[Item], Field(max_length=limits.MESSAGES), BeforeValidator(_as_items)]
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Annotated[list[FunctionTool], Field(max_length=limits.TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | FunctionTool = "auto"
    parallel_tool_calls: bool = True
    text: TextSettings = TextSettings()
    reasoning: Reasoning | None = None
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = []
    top_logprobs: Alternatives = 0
    chat_template_kwargs: Json = {}
    metadata: dict[str, str] = {}
    store: bool = True
    stream: bool = False

    def chat_fields(self, history: list[Json]) -> Json:
        shared = self.model_fields_set.intersection(Options.model_fields)
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        choice = self.tool_choice
        fields = {name: getattr(self, name) for name in shared} | {
            "messages": system + history,
            "tools": [{"function": tool.for_template()} for tool in self.tools],
            "tool_choice": choice
            if isinstance(choice, str)
            else {"function": {"name": choice.name}},
            "parallel_tool_calls": self.parallel_tool_calls,
            "chat_template_kwargs": self.chat_template_kwargs,
            "logprobs": bool(self.top_logprobs) or "message.output_text.logprobs" in self.include,
            "top_logprobs": self.top_logprobs,
        }
        if (format := self.text.format) and format.type != "text":
            fields["response_format"] = {"type": format.type, "schema": format.definition}
        return fields


def as_messages(items: list[Item]) -> list[Json]:
    """An assistant's reasoning, text and calls are separate items, but one message."""
    messages: list[Json] = []

    def assistant(part: str) -> Json:
        last = messages[-1] if messages else {}
        later_parts = ("reasoning_content", "content", "tool_calls")
        taken = part != "tool_calls" and last.keys() & later_parts[later_parts.index(part) :]
        if last.get("role") != "assistant" or taken:
            messages.append({"role": "assistant"})
        return messages[-1]

    for item in items:
        if isinstance(item, ResultItem):
            result = {"tool_call_id": item.call_id, "content": text_of(item.output)}
            messages.append({"role": "tool", **result})
        elif isinstance(item, CallItem):
            call = {
                "id": item.call_id,
                "function": {"name": item.name, "arguments": item.arguments},
            }
            assistant("tool_calls").setdefault("tool_calls", []).append(call)
        elif isinstance(item, ReasoningItem):
            thoughts = "\n".join(thought.text for thought in item.content)
            assistant("reasoning_content")["reasoning_content"] = thoughts
        elif item.role == "assistant":
            assistant("content")["content"] = text_of(item.content)
        else:
            messages.append({"role": item.role, "content": text_of(item.content)})
    return messages
