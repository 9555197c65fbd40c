"""Tools, and the choice among them, in the shapes of OpenAI's chat."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.api.fields.constraints import Schema, within_size
from sayso.errors import RequestError
from sayso.prompts.conversation import Conversation, Tool
from sayso.sampling.failures import why_invalid
from sayso.sampling.grammar import Grammar

Name = Annotated[str, Field(min_length=1, max_length=256)]
Mode = Literal["auto", "none", "required"]


def with_tools(
    conversation: Conversation,
    tools: Sequence[Tool],
    mode: Mode,
    only: Collection[str] | None = None,
    parallel: bool = True,
) -> Conversation:
    """The model sees all of the tools, so that a narrower choice does not cost the cache."""
    names = {tool.name for tool in tools}
    if len(tools) > limits.TOOLS:
        raise RequestError(f"tools: there are more than the limit of {limits.TOOLS}.", "tools")
    if len(names) < len(tools):
        raise RequestError("tools: two tools have the same name.", "tools")
    try:
        within_size([tool.parameters for tool in tools])
    except ValueError as error:
        raise RequestError(f"tools: {error}.", "tools") from None
    _check_grammars([tool.grammar for tool in tools if tool.grammar])
    chosen = names if only is None else set(only)
    allowed = [tool for tool in tools if mode != "none" and tool.name in chosen]
    absent = [name for name in only or () if name not in names]
    if absent or (mode == "required" and not allowed):
        needed = absent[0] if absent else "a tool"
        raise RequestError(f"tool_choice needs {needed} in tools.", "tool_choice")
    return replace(
        conversation,
        tools=tools,
        callable=allowed,
        must_call=mode == "required",
        parallel_calls=parallel,
    )


def _check_grammars(grammars: Sequence[Grammar]) -> None:
    """As they were written. Once they are parts of the reply's, an error names none of them."""
    if sum(len(grammar.source) for grammar in grammars) > limits.CUSTOM_GRAMMAR_LENGTH:
        raise RequestError(
            f"tools: their grammars are over the limit of {limits.CUSTOM_GRAMMAR_LENGTH} "
            "characters.",
            "tools",
        )
    for grammar in grammars:
        if reason := why_invalid(grammar.serialize()):
            message = f"{grammar.param}: {reason}."
            raise RequestError(message, grammar.param, code="invalid_constraint")


class Function(Fields):
    name: Name
    """By which the model calls it."""
    description: str | None = None
    """Tells the model what it does."""
    parameters: Schema | None = None
    """A JSON schema, to which the arguments of a call are held."""
    strict: bool = False
    """Refuse a schema that cannot be enforced, instead of relaxing it."""

    def plain(self, param: str) -> Tool:
        return Tool(
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            strict=self.strict,
            param=param,
        )


class ChatTool(Fields):
    type: Literal["function"] = "function"
    function: Function
    """The tool. In `tool_choice`, only its name is read."""


class Allowed(Fields):
    mode: Literal["auto", "required"] = "auto"
    """Whether the reply may call a tool, or must."""
    tools: Annotated[list[ChatTool], Field(max_length=limits.TOOLS)]
    """Those that it can call. Only their names are read."""


class AllowedChoice(Fields):
    type: Literal["allowed_tools"]
    allowed_tools: Allowed
    """Narrows the choice, while the model still sees every tool."""


class ToolFields(Fields):
    tools: Annotated[list[ChatTool], Field(max_length=limits.TOOLS)] = []
    """The tools that the model is shown."""
    tool_choice: Mode | ChatTool | AllowedChoice = "auto"
    """Whether the reply may, must or must not call a tool, or which. It is enforced."""
    parallel_tool_calls: bool = True
    """`false` allows at most one call in a reply."""

    def added_to(self, conversation: Conversation) -> Conversation:
        tools = [tool.function.plain(f"tools[{number}]") for number, tool in enumerate(self.tools)]
        choice = self.tool_choice
        if isinstance(choice, ChatTool):
            return with_tools(conversation, tools, "required", [choice.function.name], False)
        if isinstance(choice, AllowedChoice):
            mode = choice.allowed_tools.mode
            names = [tool.function.name for tool in choice.allowed_tools.tools]
            return with_tools(conversation, tools, mode, names, self.parallel_tool_calls)
        return with_tools(conversation, tools, choice, None, self.parallel_tool_calls)
