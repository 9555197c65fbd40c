"""The tools of a response, and the choice among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Discriminator, Field, Tag

import sayso.limits as limits
from sayso.api.fields import Fields
from sayso.api.fields.constraints import Schema, Source
from sayso.api.fields.tools import Function, Mode, Name, with_tools
from sayso.dialects.route import left_out
from sayso.errors import RequestError
from sayso.prompts.conversation import Conversation, Tool
from sayso.sampling import grammar as grammars

# Every tool is shown to the model from the start, and called by it directly.
_LOADING = frozenset({"defer_loading", "allowed_callers"})
NOT_HOSTED = "sayso has function and custom tools"


def full_name(namespace: str | None, name: str) -> str:
    """What the model calls a tool. A dot would mean something in several chat formats."""
    if not namespace or namespace == "functions":  # OpenAI's name for having none
        return name
    return f"{namespace.removesuffix('__')}__{name}"


class FunctionTool(Function):
    unsupported = {"async": (False,)}
    inert = _LOADING | {"output_schema"}

    type: Literal["function"]


class FreeText(Fields):
    type: Literal["text"]


class InputGrammar(Fields):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    """The language of `definition`."""
    definition: Source
    """What the whole input matches."""


class CustomTool(Fields):
    """Its input is a text, not JSON."""

    unsupported = {"async": (False,)}
    inert = _LOADING

    type: Literal["custom"]
    name: Name
    """By which the model calls it."""
    description: str | None = None
    """Tells the model what it does."""
    format: Annotated[FreeText | InputGrammar, Field(discriminator="type")] = FreeText(type="text")
    """Free text, or a grammar to which the input is held."""

    def plain(self, param: str) -> Tool:
        grammar = None
        if isinstance(self.format, InputGrammar):
            make = grammars.regex if self.format.syntax == "regex" else grammars.lark
            grammar = make(self.format.definition, param=f"{param}.format.definition")
        return Tool(
            name=self.name, description=self.description, custom=True, grammar=grammar, param=param
        )


class Namespace(Fields):
    type: Literal["namespace"]
    name: Name
    """The model sees each of its tools as `namespace__name`."""
    description: str | None = None
    """Tells the model what its tools are for."""
    tools: Annotated[
        list[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]],
        Field(max_length=limits.TOOLS),
    ]
    """The tools in it."""


class HostedTool(Fields, extra="ignore"):
    """One that OpenAI defines or runs, such as web_search. It is left out, with a warning."""

    type: Name
    """OpenAI's name for it."""


def _kind(tool: Any) -> str:
    type = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
    return f"a {type}" if type in ("function", "custom", "namespace") else "hosted"


Tools = Annotated[
    list[
        Annotated[
            Annotated[FunctionTool, Tag("a function")]
            | Annotated[CustomTool, Tag("a custom")]
            | Annotated[Namespace, Tag("a namespace")]
            | Annotated[HostedTool, Tag("hosted")],
            Discriminator(_kind),
        ]
    ],
    Field(max_length=limits.TOOLS),
]


class Chosen(Fields):
    # Some clients repeat the whole tool.
    inert = frozenset({"strict", "format"})

    type: Name
    """The tool's type."""
    name: Name | None = None
    """The tool's name, or `namespace.name`."""
    namespace: Name | None = None
    """The tool's namespace, if it has one."""
    description: str | None = None
    """Only echoed in the reply. The model sees the one in `tools`."""
    parameters: Schema | None = None
    """Only echoed in the reply. A call is held to those in `tools`."""


class AllowedTools(Fields):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    """Whether the reply may call a tool, or must."""
    tools: Annotated[list[Chosen], Field(max_length=limits.TOOLS)]
    """Those that it can call. The model still sees every tool."""


def _kind_of_choice(choice: Any) -> str:
    type = choice.get("type") if isinstance(choice, dict) else getattr(choice, "type", None)
    return "a mode" if isinstance(choice, str) else "some" if type == "allowed_tools" else "one"


ToolChoice = Annotated[
    Annotated[Mode, Tag("a mode")]
    | Annotated[Chosen, Tag("one")]
    | Annotated[AllowedTools, Tag("some")],
    Discriminator(_kind_of_choice),
]


class Offered(NamedTuple):
    """A tool as the model sees it, and under the client's names."""

    tool: Tool
    name: str
    namespace: str | None = None


class Toolbox:
    def __init__(self, lists: Sequence[tuple[str, Tools]]) -> None:
        """Each list comes with the field that it is in."""
        offered = (each for param, tools in lists for each in _offered(param, tools))
        self.offered = list(islice(offered, limits.TOOLS + 1))  # enough to be refused
        hosted = [t.type for _, tools in lists for t in tools if isinstance(t, HostedTool)]
        self.warnings = left_out("tool_left_out", "Tools", hosted, NOT_HOSTED)

    def added_to(
        self, conversation: Conversation, choice: ToolChoice, parallel: bool
    ) -> Conversation:
        tools = [each.tool for each in self.offered]
        if isinstance(choice, AllowedTools):
            names = [name for chosen in choice.tools for name in self._names(chosen)]
            return with_tools(conversation, tools, choice.mode, names, parallel)
        if not isinstance(choice, Chosen):
            return with_tools(conversation, tools, choice, None, parallel)
        if not (names := self._names(choice)):
            raise RequestError(
                f"tool_choice needs a {choice.type} tool, which sayso cannot offer.", "tool_choice"
            )
        return with_tools(conversation, tools, "required", names, False)

    def _names(self, chosen: Chosen) -> list[str]:
        """None for a hosted tool."""
        if chosen.type not in ("function", "custom", "namespace"):
            return []
        if chosen.name is None:
            raise RequestError(f"tool_choice needs the name of the {chosen.type}.", "tool_choice")
        wanted = full_name(chosen.namespace, chosen.name)
        if chosen.type == "namespace":
            found = [each for each in self.offered if each.namespace == wanted]
        else:
            found = [each for each in self.offered if each.tool.name == wanted] or [
                each
                for each in self.offered
                if wanted in (each.name, f"{each.namespace}.{each.name}")
            ]
        return [each.tool.name for each in found] or [wanted]


def _offered(param: str, tools: Tools) -> Iterator[Offered]:
    for number, given in enumerate(tools):
        if isinstance(given, FunctionTool | CustomTool):
            yield Offered(given.plain(f"{param}[{number}]"), given.name)
        elif isinstance(given, Namespace):
            for place, member in enumerate(given.tools):
                tool = member.plain(f"{param}[{number}].tools[{place}]")
                # Templates have no namespaces, so the first tool introduces its own.
                texts = (given.description if place == 0 else None, tool.description)
                description = "\n\n".join(text for text in texts if text) or None
                tool = replace(tool, name=full_name(given.name, tool.name), description=description)
                yield Offered(tool, member.name, given.name)
