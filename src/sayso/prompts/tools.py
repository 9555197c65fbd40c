"""Showing tools and earlier calls to a model, in its template's own way or in a generic one."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sayso.text.reply_parser import CallFormat

Message = Mapping[str, Any]

HERMES = CallFormat(
    opener="<tool_call>",
    before="<tool_call>\n",
    between="\n</tool_call>\n<tool_call>\n",
    after="\n</tool_call>",
)
MISTRAL = CallFormat(opener="[TOOL_CALLS]", before="[TOOL_CALLS][", between=", ", after="]")
LLAMA3 = CallFormat(opener='{"name"', before="", between=None, after="", arguments_key="parameters")

_INSTRUCTIONS = """You can call these tools:
{tools}

To call one, answer in this form, and its result will be sent to you:
<tool_call>
{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>"""


def native_format(template: str) -> CallFormat | None:
    """None if the template has no tools, or writes calls in a way that we cannot enforce."""
    if not re.search(r"\btools\b", template):
        return None
    if MISTRAL.opener in template and "[ARGS]" not in template:
        return MISTRAL
    if HERMES.opener in template and '"arguments"' in template.replace("\\", ""):
        return None if "<function=" in template or "<arg_key>" in template else HERMES
    return LLAMA3 if "<|start_header_id|>ipython" in template else None


def with_short_ids(message: Message) -> Message:
    """Mistral's templates insist on ids of nine letters and digits."""

    def shorten(id: str) -> str:
        return id if len(id) == 9 and id.isalnum() else hashlib.sha256(id.encode()).hexdigest()[:9]

    if "tool_call_id" in message:
        return {**message, "tool_call_id": shorten(message["tool_call_id"])}
    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [c | {"id": shorten(c.get("id", ""))} for c in calls]}
    return message


def as_plain_messages(messages: Sequence[Message], tools: Sequence[Message]) -> list[Message]:
    """For templates that only know turns of text. The model then answers in the Hermes format."""
    plain: list[dict[str, Any]] = []
    previous_role = None
    for message in messages:
        turn = {key: value for key, value in message.items() if key != "tool_calls"}
        if calls := message.get("tool_calls"):
            turn["content"] = "\n".join(filter(None, [turn["content"], *map(_written, calls)]))
        if message["role"] == "tool":
            turn = {
                "role": "user",
                "content": f"<tool_response>\n{turn['content']}\n</tool_response>",
            }
        if previous_role == "tool" and turn["role"] == "user":
            plain[-1]["content"] += f"\n{turn['content']}"
        else:
            plain.append(turn)
        previous_role = message["role"]
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        parts = [plain[0]["content"], _INSTRUCTIONS.format(tools=listed)]
        # Not as a system message of its own, which some templates refuse.
        plain[0]["content"] = "\n\n".join(parts if plain[0]["role"] == "system" else parts[::-1])
    return list(plain)


def _written(call: Message) -> str:
    return HERMES.before + json.dumps(call["function"], ensure_ascii=False) + HERMES.after
