"""Messages made of content blocks, and the plain messages that they amount to."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag, field_validator

from sayso.api.fields import Fields
from sayso.api.fields.chat import Effort
from sayso.api.fields.messages import refuse_media
from sayso.dialects.anthropic.signatures import hidden_in
from sayso.dialects.anthropic.tools import Toolbox, ToolChange, ToolReference
from sayso.dialects.route import Json
from sayso.errors import RequestError
from sayso.images.inline import inline, join_parts
from sayso.prompts.conversation import past_call

# Claude Code's first line. It changes with each request or chat, and is not meant for the model.
_BILLING = re.compile(r"\A\s*x-anthropic-billing-header:.*\n*")


class Block(Fields):
    inert = frozenset({"cache_control", "citations"})  # every prefix is cached


class Text(Block):
    inert = frozenset({"parsed_output"})

    type: Literal["text"]
    text: str
    """What the model reads."""


class ImageSource(Fields):
    inert = frozenset({"media_type"})  # the file tells

    type: str
    """`base64`. A `url` is taken only if it is a data URL, and a `file` is refused."""
    data: str = ""
    """The image, for the type `base64`."""
    url: str = ""
    """The data URL, for the type `url`. No address is ever fetched."""

    @field_validator("type")
    @classmethod
    def _inline_only(cls, type: str) -> str:
        if type not in ("base64", "url"):
            raise ValueError("sayso stores no files: send the image itself, as base64")
        return type


class Image(Block):
    type: Literal["image"]
    source: ImageSource
    """The image, for a model that can see."""

    @property
    def text(self) -> str:
        return inline(self.source.url if self.source.type == "url" else self.source.data)


class Source(Fields):
    inert = frozenset({"media_type"})

    type: str
    """`text` or `content`. Any other, such as a PDF, is refused."""
    data: str = ""
    """The text, for the type `text`."""
    content: "Texts" = []
    """Blocks of text, for the type `content`."""

    @field_validator("type")
    @classmethod
    def _text_only(cls, type: str) -> str:
        return type if type in ("text", "content") else refuse_media(f"a {type} document")


class Document(Block):
    type: Literal["document"]
    source: Source
    """Its text."""
    title: str = ""
    """Shown before the text."""
    context: str = ""
    """Shown between the title and the text."""

    @property
    def text(self) -> str:
        parts = [self.title, self.context, self.source.data, text_of(self.source.content)]
        return "\n".join(filter(None, parts))


class SearchResult(Block):
    type: Literal["search_result"]
    title: str
    """Shown first."""
    source: str
    """Where it came from, shown after the title."""
    content: "Texts"
    """A text, or blocks of text."""

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.source}\n{text_of(self.content)}"


class Thinking(Block):
    type: Literal["thinking"]
    thinking: str = ""
    """An earlier thought, which the model sees if the template shows those."""
    signature: str = ""
    """Carries a thought that was not displayed. It is not checked."""


class ToolUse(Block):
    inert = frozenset({"caller"})

    type: Literal["tool_use"]
    id: str
    """What its result gives as `tool_use_id`."""
    name: str
    """The tool that was called."""
    input: dict[str, Any] = {}
    """The arguments."""


class ToolResult(Block):
    type: Literal["tool_result"]
    tool_use_id: str
    """The call that it answers."""
    content: "Results" = []
    """A text, or blocks."""
    is_error: bool = False
    """Put "Error:" before a result that does not say so."""

    def plain(self, toolbox: Toolbox) -> Json:
        text = _read(self.content, toolbox)
        if self.is_error and "error" not in text[:32].lower():  # templates have no other place
            text = f"Error: {text}"
        return {"role": "tool", "content": text, "tool_call_id": self.tool_use_id}


class Foreign(Fields, extra="ignore"):
    """What only Anthropic's servers make or read. It is left out, with a warning."""

    type: str
    """Such as `redacted_thinking`, or a hosted tool's call or result."""


class Other(Fields, extra="ignore"):
    type: str
    """Any other type, such as `audio`, is refused."""

    @field_validator("type")
    @classmethod
    def _refuse(cls, type: str) -> str:
        if type in ("image", "audio", "container_upload"):
            refuse_media(type)
        raise ValueError(f"sayso cannot read a block of the type {type[:40]} here")


def _blocks(**kinds: type[Fields]) -> Any:
    """A text, or a list of these kinds of block."""

    def kind(block: Any) -> str:
        type = str(block.get("type") if isinstance(block, dict) else getattr(block, "type", None))
        if type in ("redacted_thinking", "server_tool_use", "mcp_tool_use") or (
            type.endswith("_tool_result")
        ):
            type = "foreign"
        return f"a {type if type in kinds else 'stranger'}"

    def listed(content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    union: Any = Annotated[Other, Tag("a stranger")]
    for name, shape in kinds.items():
        union |= Annotated[shape, Tag(f"a {name}")]
    blocks = list[Annotated[union, Discriminator(kind)]]
    return Annotated[blocks, BeforeValidator(listed, json_schema_input_type=str | blocks)]


_READABLE: dict[str, type[Fields]] = {
    "text": Text,
    "image": Image,
    "document": Document,
    "search_result": SearchResult,
}
Texts: Any = _blocks(text=Text)
Results: Any = _blocks(**_READABLE, tool_reference=ToolReference)
Blocks: Any = _blocks(
    **_READABLE,
    thinking=Thinking,
    tool_use=ToolUse,
    tool_result=ToolResult,
    tool_addition=ToolChange,
    tool_removal=ToolChange,
    foreign=Foreign,
)


class TurnSettings(Fields):
    effort: Effort = None


class Message(Fields):
    role: Literal["user", "assistant", "system"]
    """Who speaks. Messages in a row with one role are one turn."""
    content: Blocks = []
    """A text, or blocks."""
    clear_at: Literal["never", "next_user_message"] = "never"
    """Of a system message: when the model stops seeing it."""
    output_config: TurnSettings = TurnSettings()
    """Of a system message: settings that take the place of the request's."""


def text_of(blocks: Sequence[Any]) -> str:
    return join_parts(block.text for block in blocks if hasattr(block, "text"))


def without_billing(text: str) -> str:
    return _BILLING.sub("", text)


def _read(blocks: Sequence[Any], toolbox: Toolbox) -> str:
    """Their text, with their changes to the tools."""
    texts = (
        toolbox.apply(block) if isinstance(block, ToolReference | ToolChange) else block.text
        for block in blocks
        if not isinstance(block, Foreign)
    )
    return join_parts(texts)


def system_message(blocks: Sequence[Any], toolbox: Toolbox) -> list[Json]:
    """None, if they have no text for the model."""
    text = without_billing(_read(blocks, toolbox))
    return [{"role": "system", "content": text}] if text else []


def plain_messages(messages: Sequence[Message], toolbox: Toolbox) -> Iterator[Json]:
    """Messages in a row with one role are one turn."""
    _check_roles(messages)
    last_user = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    shown = [m for at, m in enumerate(messages) if m.clear_at == "never" or at >= last_user]
    for role, turn in groupby(shown, lambda message: message.role):
        blocks = [block for message in turn for block in message.content]
        if role == "system":
            yield from system_message(blocks, toolbox)
        elif role == "assistant":
            yield _assistant(blocks)
        else:
            results = [block.plain(toolbox) for block in blocks if isinstance(block, ToolResult)]
            yield from results
            if (text := text_of(blocks)) or not results:
                yield {"role": "user", "content": text}


def _check_roles(messages: Sequence[Message]) -> None:
    owners = {"thinking": "assistant", "tool_use": "assistant", "tool_result": "user"}
    owners |= dict.fromkeys(("tool_addition", "tool_removal"), "system")
    for number, message in enumerate(messages):
        if not message.has("content") and not message.has("output_config"):
            param = f"messages[{number}].content"
            raise RequestError(f"{param} is required.", param)
        for place, block in enumerate(message.content):
            if (owner := owners.get(block.type, message.role)) != message.role:
                param = f"messages[{number}].content[{place}]"
                problem = f"a {block.type} block belongs in a message of the {owner}"
                raise RequestError(f"{param}: {problem}.", param)


def _assistant(blocks: Sequence[Any]) -> Json:
    thoughts = (b.thinking or hidden_in(b.signature) for b in blocks if isinstance(b, Thinking))
    optional = {
        "reasoning_content": "\n".join(filter(None, thoughts)),
        "tool_calls": [past_call(b.id, b.name, b.input) for b in blocks if isinstance(b, ToolUse)],
    }
    given = {key: value for key, value in optional.items() if value}
    return {"role": "assistant", "content": text_of(blocks), **given}
