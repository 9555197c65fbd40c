"""Chat messages and tools, in OpenAI's shapes."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator
from pydantic_core import from_json

import sayso.limits as limits
from sayso.api.constraint_options import Schema, within_size
from sayso.api.fields import Fields
from sayso.errors import RequestError
from sayso.prompts.chat import Conversation


class TextPart(Fields):
    inert = frozenset({"annotations", "logprobs", "cache_control"})
    aliases = {"refusal": "text"}

    type: str = "text"
    text: str

    @field_validator("type")
    @classmethod
    def _text_only(cls, type: str) -> str:
        if type not in ("text", "input_text", "output_text", "refusal"):
            raise ValueError(f"sayso reads only text, not {type[:40]}: no images, audio or files")
        return type


Content = str | list[TextPart]


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


class FunctionCall(Fields):
    inert = frozenset({"parsed_arguments"})

    name: str
    arguments: str | dict[str, Any] = ""

    def for_template(self) -> dict[str, Any]:
        arguments = self.arguments or {}
        try:
            parsed = from_json(arguments) if isinstance(arguments, str) else arguments
        except ValueError:
            parsed = arguments  # a call that was cut off is still part of the history
        return {"name": self.name, "arguments": parsed}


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

    def for_template(self, number: int) -> dict[str, Any]:
        if self.content is None and self.role != "assistant":
            param = f"messages[{number}].content"
            raise RequestError(f"{param} is required.", param)
        calls = [
            {"id": call.id, "type": "function", "function": call.function.for_template()}
            for call in self.tool_calls
        ]
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
        }
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text_of(self.content or ""),
            **{key: value for key, value in optional.items() if value},
        }


class Function(Fields):
    inert = frozenset({"strict"})  # arguments are always held to the schema

    name: Annotated[str, Field(min_length=1, max_length=256)]
    description: str | None = None
    parameters: Schema | None = None

    def for_template(self) -> dict[str, Any]:
        return self.model_dump(include={"name", "description", "parameters"}, exclude_unset=True)


class Tool(Fields):
    type: Literal["function"] = "function"
    function: Function


class ConversationFields(Fields):
    messages: Annotated[list[Message], Field(min_length=1, max_length=limits.MESSAGES)]
    tools: Annotated[list[Tool], Field(max_length=limits.TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    add_special_tokens: bool = False

    @field_validator("tools")
    @classmethod
    def _distinct_and_small(cls, tools: list[Tool]) -> list[Tool]:
        if len({tool.function.name for tool in tools}) < len(tools):
            raise ValueError("two tools have the same name")
        within_size([tool.function.parameters for tool in tools])
        return tools

    def conversation(self) -> Conversation:
        if self.continue_final_message and self.add_generation_prompt:
            raise RequestError(
                "continue_final_message and add_generation_prompt cannot both be true.",
                "continue_final_message",
            )
        functions = [tool.function.for_template() for tool in self.tools]
        choice = self.tool_choice
        named = choice.function.name if isinstance(choice, Tool) else None
        callable = [f for f in functions if choice != "none" and named in (None, f["name"])]
        if (must_call := choice not in ("auto", "none")) and not callable:
            raise RequestError(f"tool_choice needs {named or 'a tool'} in tools.", "tool_choice")
        return Conversation(
            messages=[message.for_template(number) for number, message in enumerate(self.messages)],
            tools=[{"type": "function", "function": function} for function in functions],
            callable=callable,
            must_call=must_call,
            parallel_calls=self.parallel_tool_calls and not named,
            variables=self.chat_template_kwargs,
            add_generation_prompt=self.add_generation_prompt is not False
            and not self.continue_final_message,
            continue_final_message=self.continue_final_message,
        )
