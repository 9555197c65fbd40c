"""A template with all that was found out about it, which can render any conversation."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sayso.engine.request import Notice
from sayso.errors import RequestError
from sayso.images.inline import MARK
from sayso.prompts import past_calls
from sayso.prompts.conversation import Message, Messages, past_call
from sayso.prompts.formats.derive import derive
from sayso.prompts.formats.probes import Prober
from sayso.prompts.formats.writing import write_calls
from sayso.prompts.images import in_parts, without_placeholders
from sayso.prompts.roles import fit_roles, probe_roles
from sayso.prompts.template import ChatTemplate
from sayso.text.vocabulary import Vocabulary

_INSTRUCTIONS = """You can call these tools:
{tools}

To call one, answer in this form, and its result will be sent to you:
{example}"""
_EXAMPLE = past_call("example01", "the tool's name", {"a parameter": "its value"})

_GENERIC = Notice(
    "generic_tool_format",
    "This model's chat template has no tool calls that sayso can use, so the tools are described "
    "in the first message and called in <tool_call> blocks, which the model may not know.",
)


class Renderer:
    def __init__(
        self,
        template: ChatTemplate,
        variables: Mapping[str, Any],
        vocabulary: Vocabulary,
        placeholder: str,
    ) -> None:
        """Variables can change a template's format. `placeholder` is what it writes for images."""
        self._placeholder = placeholder
        self._template = template
        prober = Prober(template, variables)
        self.format, self._writes_calls, self._keeps_preambles = derive(prober, vocabulary)
        self._shape, self._no_tools = prober.shape, prober.no_tools
        self._lists_tools = prober.has_tools and not self.format.is_generic
        self._accepted = [probe_roles(prober, self._writes_calls, tools) for tools in (False, True)]

    def render(
        self, messages: Messages, tools: Sequence[Message], variables: Mapping[str, Any]
    ) -> tuple[str, list[Notice]]:
        """Everything that it is given must be shielded already."""
        messages = list(past_calls.completed(messages))
        if not tools or not self._lists_tools:
            text, notices = self._render(self._describing(messages, tools), [], variables)
            return text, notices + [_GENERIC] * bool(tools and self.format.is_generic)
        try:
            return self._render(messages, tools, variables)
        except RequestError:
            pass
        try:
            return self._render(messages, list(map(_filled_in, tools)), variables)
        except RequestError:
            text, notices = self._render(self._describing(messages, tools), [], variables)
        reason = "The chat template fails on these tools, so the first message describes them."
        return text, [*notices, Notice("tools_described", reason)]

    def _render(
        self, messages: Messages, tools: Sequence[Message], variables: Mapping[str, Any]
    ) -> tuple[str, list[Notice]]:
        if not self._writes_calls:
            messages = past_calls.as_content(messages, self.format)
        elif self.format.calls.between is None:
            messages = past_calls.one_call_at_a_time(messages)
        messages, changes = fit_roles(messages, self._accepted[bool(tools)])
        preambles = past_calls.Preambles(self.format)
        if not self._keeps_preambles:
            messages = list(map(preambles.take, messages))
        no_tools: list[Message] | None = None if self._no_tools is None else []
        text = self._fill(messages, {**variables, "tools": tools or no_tools})
        notice = Notice("roles_fitted", f"To suit the chat template, {'; '.join(changes)}.")
        return preambles.put_back(text), [notice] * bool(changes)

    def _fill(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """Through a template that knows no images, they pass as text."""
        if self._placeholder and any(MARK in message["content"] for message in messages):
            with suppress(RequestError):
                shaped = [self._shape.apply(in_parts(message)) for message in messages]
                text = self._template.render(shaped, variables)
                if shown := without_placeholders(text, self._placeholder):
                    return shown
        return self._template.render(list(map(self._shape.apply, messages)), variables)

    def _describing(self, messages: Messages, tools: Sequence[Message]) -> Messages:
        if not tools:
            return messages
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        example = write_calls(self.format.calls, [_EXAMPLE])
        instructions, first = _INSTRUCTIONS.format(tools=listed, example=example), messages[0]
        if first["role"] not in ("system", "user"):
            return [{"role": "user", "content": instructions}, *messages]
        # Not as a system message of its own, which would displace the template's default one.
        parts = [first["content"], instructions][:: 1 if first["role"] == "system" else -1]
        return [{**first, "content": "\n\n".join(parts)}, *messages[1:]]


def _filled_in(tool: Message) -> Message:
    """With the optional fields that some templates cannot do without."""

    def filled(schema: Any) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        inner = {"items": filled(schema.get("items"))} if schema.get("type") == "array" else {}
        if isinstance(properties := schema.get("properties"), dict):
            inner["properties"] = {key: filled(value) for key, value in properties.items()}
        return {"description": ""} | schema | inner

    function = tool["function"]
    parameters = {"type": "object", "properties": {}, "required": []}
    parameters |= filled(function.get("parameters"))
    return {**tool, "function": {"description": "", **function, "parameters": parameters}}
