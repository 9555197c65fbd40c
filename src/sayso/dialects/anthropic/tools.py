"""Tools, and the choice among them."""

import json
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

import sayso.limits as limits
from sayso.api.fields import Fields
from sayso.api.fields.constraints import Schema
from sayso.api.fields.tools import Mode, Name, with_tools
from sayso.errors import RequestError
from sayso.prompts.conversation import Conversation, Tool

_MODES: dict[str, Mode] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


class CustomTool(Fields):
    # Every tool is shown from the start and called directly, and its input is always streamed.
    inert = frozenset(
        {"cache_control", "defer_loading", "allowed_callers", "eager_input_streaming"}
    )

    type: Literal["custom"] = "custom"
    name: Name
    description: str | None = None
    input_schema: Schema
    input_examples: list[dict[str, Any]] = []
    strict: bool = False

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


def _kind(tool: Any) -> str:
    type = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
    return "a custom" if type in (None, "custom") else "hosted"


AnyTool = Annotated[
    Annotated[CustomTool, Tag("a custom")] | Annotated[HostedTool, Tag("hosted")],
    Discriminator(_kind),
]


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: Name | None = None
    disable_parallel_tool_use: bool = False


class ToolFields(Fields):
    tools: Annotated[list[AnyTool], Field(max_length=limits.TOOLS)] = []
    tool_choice: ToolChoice = ToolChoice(type="auto")

    def added_to(self, conversation: Conversation) -> Conversation:
        choice, is_named = self.tool_choice, self.tool_choice.type == "tool"
        if is_named != (choice.name is not None):
            raise RequestError('tool_choice.name goes with the type "tool".', "tool_choice.name")
        tools = [
            tool.plain(f"tools[{number}]")
            for number, tool in enumerate(self.tools)
            if isinstance(tool, CustomTool)
        ]
        only = [choice.name] if choice.name else None
        parallel = not (is_named or choice.disable_parallel_tool_use)
        return with_tools(conversation, tools, _MODES[choice.type], only, parallel)
