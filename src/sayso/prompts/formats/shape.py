"""The shape in which a template wants to be given calls, results and reasoning."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from sayso.prompts.conversation import Message

IN_BLOCKS = "blocks"  # reasoning is a block of the content
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan", IN_BLOCKS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    content_in_parts: bool = False  # even a lone text, as in some templates that take images
    string_arguments: bool = False
    null_content: bool = False  # beside calls
    short_ids: bool = False  # nine letters and digits
    reasoning_key: str = REASONING_KEYS[0]
    needs_reasoning: bool = False  # the key must be there, if only empty
    unescaped_quote: str = ""  # the template puts it around strings, and escapes nothing

    def apply(self, message: Message) -> Message:
        shaped = dict(message)
        if "tool_call_id" in shaped:
            shaped["tool_call_id"] = self._id(shaped["tool_call_id"])
        if calls := shaped.get("tool_calls"):
            shaped["tool_calls"] = [self._call(call) for call in calls]
            if self.null_content:
                shaped["content"] = shaped["content"] or None
        reasoning = shaped.pop("reasoning_content", None)
        if reasoning and self.reasoning_key == IN_BLOCKS:
            text = {"type": "text", "text": message["content"]}
            shaped["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        elif reasoning or (self.needs_reasoning and shaped["role"] == "assistant"):
            shaped[self.reasoning_key] = reasoning or ""
        if self.content_in_parts and isinstance(shaped["content"], str):
            shaped["content"] = [{"type": "text", "text": shaped["content"]}]
        return shaped

    def _id(self, id: str) -> str:
        fits = not self.short_ids or (len(id) == 9 and id.isalnum())
        return id if fits else hashlib.sha256(id.encode(errors="replace")).hexdigest()[:9]

    def _call(self, call: Message) -> Message:
        arguments: Any = call["function"]["arguments"]
        if quote := self.unescaped_quote:
            escapes = str.maketrans({"\\": "\\\\", quote: f"\\{quote}"})
            arguments = {
                key: value.translate(escapes) if isinstance(value, str) else value
                for key, value in arguments.items()
            }
        if self.string_arguments:
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {**call["function"], "arguments": arguments}
        return {**call, "id": self._id(call["id"]), "function": function}
