"""Chat messages, in OpenAI's shapes."""

from typing import Any, Literal, NoReturn

from pydantic import field_validator
from pydantic_core import from_json

from sayso.api.fields.base import Fields
from sayso.errors import RequestError
from sayso.prompts.conversation import past_call


def refuse_media(what: str) -> NoReturn:
    raise ValueError(f"sayso reads only text, not {what[:40]}: no images, audio or files")


class TextPart(Fields):
    inert = frozenset({"annotations", "logprobs", "cache_control"})
    aliases = {"refusal": "text"}

    type: str = "text"
    text: str

    @field_validator("type")
    @classmethod
    def _text_only(cls, type: str) -> str:
        if type not in ("text", "input_text", "output_text", "refusal"):
            refuse_media(type)
        return type


Content = str | list[TextPart]


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


def read_arguments(arguments: str | dict[str, Any]) -> Any:
    try:
        return from_json(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments  # a call that was cut off is still part of the history


class FunctionCall(Fields):
    inert = frozenset({"parsed_arguments"})

    name: str
    arguments: str | dict[str, Any] = ""


class PastCall(Fields):
    inert = frozenset({"index"})

    id: str = ""
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(Fields):
    unsupported = {"audio": (), "function_call": ()}
    inert = frozenset({"parsed", "annotations", "refusal"})
    aliases = {"reasoning": "reasoning_content"}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[PastCall] = []
    tool_call_id: str | None = None

    def plain(self, number: int) -> dict[str, Any]:
        if self.content is None and self.role != "assistant":
            param = f"messages[{number}].content"
            raise RequestError(f"{param} is required.", param)
        calls = [
            past_call(call.id, call.function.name, read_arguments(call.function.arguments))
            for call in self.tool_calls
        ]
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
        }
        return {
            "role": self.role,
            "content": text_of(self.content or ""),
            **{key: value for key, value in optional.items() if value},
        }
