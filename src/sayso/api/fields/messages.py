"""Chat messages, in OpenAI's shapes."""

from typing import Annotated, Any, Literal, NoReturn

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator
from pydantic_core import from_json

from sayso.api.fields.base import Fields
from sayso.errors import RequestError
from sayso.images.inline import inline, join_parts
from sayso.prompts.conversation import past_call


def refuse_media(what: str) -> NoReturn:
    raise ValueError(f"sayso cannot read {what[:40]} here: it takes text, and in a chat images")


class TextPart(Fields):
    inert = frozenset({"annotations", "logprobs", "cache_control"})
    aliases = {"refusal": "text"}

    type: str = "text"
    """`text`, `input_text`, `output_text` or `refusal`. Audio and files are refused."""
    text: str
    """Parts are joined by line breaks."""

    @field_validator("type")
    @classmethod
    def _text_only(cls, type: str) -> str:
        if type not in ("text", "input_text", "output_text", "refusal"):
            refuse_media(type)
        return type


_Detail = Annotated[
    Literal["auto", "low", "high", "original"],
    Field(description="`low` holds the image to 256 tokens. The others leave it to the model."),
]


class ImageUrl(Fields):
    url: str
    """A data URL, or base64. No address is ever fetched."""
    detail: _Detail = "auto"


def _as_object(url: Any) -> Any:
    return {"url": url} if isinstance(url, str) else url


class ImagePart(Fields):
    unsupported = {"file_id": ()}
    inert = frozenset({"cache_control"})

    type: Literal["image_url", "input_image"]
    """Both mean the same."""
    image_url: Annotated[
        ImageUrl, BeforeValidator(_as_object, json_schema_input_type=ImageUrl | str)
    ]
    """The image, for a model that can see: its `url`, or an object with that."""
    detail: _Detail = "auto"

    @property
    def text(self) -> str:
        return inline(self.image_url.url, "low" in (self.detail, self.image_url.detail))


def _kind(part: Any) -> str:
    type = part.get("type") if isinstance(part, dict) else getattr(part, "type", None)
    return "<image>" if type in ("image_url", "input_image") else "<text>"


_Part = Annotated[
    Annotated[TextPart, Tag("<text>")] | Annotated[ImagePart, Tag("<image>")], Discriminator(_kind)
]
Content = str | list[_Part]
TextContent = str | list[TextPart]


def text_of(content: Content | TextContent) -> str:
    """With any images inline."""
    return content if isinstance(content, str) else join_parts(part.text for part in content)


def read_arguments(arguments: str | dict[str, Any]) -> Any:
    try:
        return from_json(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments  # a call that was cut off is still part of the history


class FunctionCall(Fields):
    inert = frozenset({"parsed_arguments"})

    name: str
    """The tool that was called."""
    arguments: str | dict[str, Any] = ""
    """A JSON object, or its text."""


class PastCall(Fields):
    inert = frozenset({"index"})

    id: str = ""
    """What its result gives as `tool_call_id`."""
    type: Literal["function"] = "function"
    function: FunctionCall
    """The tool and its arguments."""


class Message(Fields):
    unsupported = {"audio": (), "function_call": ()}
    inert = frozenset({"parsed", "annotations", "refusal"})
    aliases = {"reasoning": "reasoning_content"}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    """Who speaks."""
    content: Content | None = None
    """A text, or parts that are texts and images. Only the assistant's can be left out."""
    name: str | None = None
    """The speaker's name, for a template that shows it."""
    reasoning_content: str | None = None
    """The assistant's reasoning. The template decides whether the model sees it again."""
    tool_calls: list[PastCall] = []
    """The calls that the assistant made."""
    tool_call_id: str | None = None
    """Of a tool's result: the call that it answers."""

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
