"""Tools, their coming and going in a chat, and the choice among them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from sayso.api.fields import Fields
from sayso.api.fields.constraints import Schema
from sayso.api.fields.tools import Mode, Name, with_tools
from sayso.errors import RequestError
from sayso.prompts.conversation import Conversation, Tool

_MODES: dict[str, Mode] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


class CustomTool(Fields):
    # Every tool is called directly, and its input is always streamed.
    inert = frozenset({"cache_control", "allowed_callers", "eager_input_streaming"})

    type: Literal["custom"] = "custom"
    name: Name
    """By which the model calls it."""
    description: str | None = None
    """Tells the model what it does."""
    input_schema: Schema
    """A JSON schema, to which the input of a call is held."""
    input_examples: list[dict[str, Any]] = []
    """Inputs that are added to the description."""
    strict: bool = False
    """Refuse a schema that cannot be enforced, instead of relaxing it."""
    defer_loading: bool = False
    """Show it once a block refers to it."""

    def plain(self, param: str) -> Tool:
        examples = (
            f"Example: {json.dumps(each, ensure_ascii=False)}" for each in self.input_examples
        )
        return Tool(
            name=self.name,
            description="\n".join(filter(None, [self.description, *examples])) or self.description,
            parameters=self.input_schema,
            strict=self.strict,
            param=param,
        )


class HostedTool(Fields, extra="ignore"):
    """One that Anthropic defines or runs, such as web_search. It is left out, with a warning."""

    type: Name
    """Anthropic's name for it."""


def _kind(tool: Any) -> str:
    type = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
    return "a custom" if type in (None, "custom") else "hosted"


AnyTool = Annotated[
    Annotated[CustomTool, Tag("a custom")] | Annotated[HostedTool, Tag("hosted")],
    Discriminator(_kind),
]


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    """The reply may call a tool, must call any, must call the named one, or calls none."""
    name: Name | None = None
    """The tool to call, for the type `tool`."""
    disable_parallel_tool_use: bool = False
    """Allow at most one call in a reply."""


class ToolReference(Fields):
    """A block in the result of a search for tools."""

    inert = frozenset({"cache_control"})
    aliases = {"name": "tool_name"}

    type: Literal["tool_reference"]
    tool_name: Name
    """One of `tools`."""


class ToolDefinition(Fields):
    type: Literal["tool_definition"]
    definition: AnyTool
    """A tool, as in `tools`."""


class ToolChange(Fields):
    """A block of a system message."""

    inert = frozenset({"cache_control"})

    type: Literal["tool_addition", "tool_removal"]
    """Whether the tool comes or goes at this place in the chat."""
    tool: Annotated[ToolReference | ToolDefinition, Field(discriminator="type")]
    """One of `tools`, or a new one."""


class Toolbox:
    """The tools as a chat goes on.

    One that comes later is described where it comes, so the start of the prompt stays cached.
    """

    def __init__(self, tools: Sequence[AnyTool], choice: ToolChoice) -> None:
        if (choice.type == "tool") != (choice.name is not None):
            raise RequestError('tool_choice.name goes with the type "tool".', "tool_choice.name")
        self._choice = choice
        self.hosted = [tool.type for tool in tools if isinstance(tool, HostedTool)]
        can_search = not any(type.startswith("tool_search") for type in self.hosted)
        self._declared: list[Tool] = []
        self._shown: list[Tool] = []
        for number, tool in enumerate(tools):
            if isinstance(tool, CustomTool):
                self._declared.append(plain := tool.plain(f"tools[{number}]"))
                if not (tool.defer_loading and can_search) or tool.name == choice.name:
                    self._shown.append(plain)
        self._known = {tool.name: tool for tool in self._declared}
        self._described = {tool.name: tool for tool in self._shown}
        self._callable = set(self._described)

    def apply(self, block: ToolReference | ToolChange) -> str:
        """Returns what to tell the model."""
        target = block.tool if isinstance(block, ToolChange) else block
        if isinstance(target, ToolReference):
            name = target.tool_name
        elif isinstance(definition := target.definition, CustomTool):
            name = definition.name
            self._known[name] = definition.plain("messages")
        else:
            self.hosted.append(definition.type)
            return ""
        if block.type == "tool_removal" or name not in self._known:
            self._callable.discard(name)
            return f"The tool {name} is not available."
        self._callable.add(name)
        if self._described.get(name) is (tool := self._known[name]):
            return f"The tool {name} is available."
        self._described[name] = tool
        return f"This tool is now available: {json.dumps(tool.for_template(), ensure_ascii=False)}"

    def added_to(self, conversation: Conversation) -> Conversation:
        choice = self._choice
        if len({tool.name for tool in self._declared}) < len(self._declared):
            raise RequestError("tools: two tools have the same name.", "tools")
        tools = [tool for name, tool in self._described.items() if name in self._callable]
        only = [choice.name] if choice.name else None
        parallel = not (choice.name or choice.disable_parallel_tool_use)
        calling = with_tools(conversation, tools, _MODES[choice.type], only, parallel)
        return replace(calling, tools=self._shown or tools)
