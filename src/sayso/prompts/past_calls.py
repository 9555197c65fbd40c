"""Showing earlier calls and their results, where a template would lose or refuse a part of them."""

import re
import secrets
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from sayso.prompts.conversation import Message, Messages
from sayso.prompts.formats.description import ChatFormat, lead
from sayso.prompts.formats.writing import write_calls
from sayso.prompts.roles import as_user_text


def completed(messages: Messages) -> Iterator[Message]:
    """With all that templates take for granted."""
    unanswered: list[str] = []
    for number, given in enumerate(messages):
        message: dict[str, Any] = {key: value for key, value in given.items() if value} | {
            "role": "system" if given["role"] == "developer" else given["role"],
            "content": given.get("content") or "",
        }
        if calls := message.get("tool_calls"):
            calls = [_completed(call, f"call_{number}_{at}") for at, call in enumerate(calls)]
            message["tool_calls"], unanswered = calls, [call["id"] for call in calls[::-1]]
        elif message["role"] == "tool":
            message.setdefault("tool_call_id", unanswered.pop() if unanswered else f"call_{number}")
        yield message


def _completed(call: Message, id: str) -> Message:
    arguments = call["function"]["arguments"]
    if not isinstance(arguments, Mapping):  # a call that was cut off is still part of the history
        arguments = {"arguments": arguments}
    function = {**call["function"], "arguments": arguments}
    return {**call, "id": call.get("id") or id, "function": function}


def one_call_at_a_time(messages: Messages) -> list[Message]:
    """A message with several calls becomes several, each followed by its result."""
    spread: list[Message] = []
    at = 0
    while at < len(messages):
        message, at = messages[at], at + 1
        if len(calls := message.get("tool_calls", ())) < 2:
            spread.append(message)
            continue
        start = at
        while at < len(messages) and messages[at]["role"] == "tool":
            at += 1
        results = {result["tool_call_id"]: result for result in messages[start:at]}
        if len(results) == at - start and results.keys() <= {call["id"] for call in calls}:
            ordered = [results.pop(call["id"], None) for call in calls]
        else:
            ordered = list(messages[start:at])
        for call, result in zip_longest(calls, ordered):
            spread += filter(None, [call and {**message, "tool_calls": [call]}, result])
            message = {"role": "assistant", "content": ""}
    return spread


def as_content(messages: Messages, format: ChatFormat) -> list[Message]:
    """For templates that do not write calls. In the generic format, results are the user's."""
    plain: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if calls := message.get("tool_calls"):
            before = message["content"] and message["content"] + format.calls.bridge
            message = {key: value for key, value in message.items() if key != "tool_calls"}
            message["content"] = before + write_calls(format.calls, calls)
        elif format.is_generic and message["role"] in ("tool", "user"):
            message = as_user_text(message) if message["role"] == "tool" else message
            if previous and previous["role"] == "tool":
                message = {**message, "content": f"{plain.pop()['content']}\n{message['content']}"}
        plain.append(message)
    return plain


class Preambles:
    """Content that came before calls, for templates that drop it or put it elsewhere.

    It is taken out of the messages, and put into the rendered text as the model wrote it.
    """

    def __init__(self, format: ChatFormat) -> None:
        self._format = format
        self._mark = f"m{secrets.token_hex(8)}"
        self._contents: list[str] = []

    def take(self, message: Message) -> Message:
        if not (message["content"] and "tool_calls" in message):
            return message
        first, *rest = message["tool_calls"]
        name = f"{self._mark}{len(self._contents)}m{first['function']['name']}"
        self._contents.append(message["content"])
        marked = {**first, "function": {**first["function"], "name": name}}
        return {**message, "content": "", "tool_calls": [marked, *rest]}

    def put_back(self, text: str) -> str:
        calls, opening = self._format.calls, "".join(self._format.content_opens[-1:])
        head = lead(calls.heads[0]).lstrip("\n")
        parts = re.split(rf"{self._mark}(\d+)m", text)
        waiting = dict(enumerate(self._contents))
        for index in range(1, len(parts), 2):
            # A template may name the tool again, beside its result.
            if content := waiting.pop(int(parts[index]), None):
                before, found, after = parts[index - 1].rpartition(head or calls.bridge)
                inserted = opening + content + calls.bridge
                parts[index - 1] = before + (inserted + found if head else found + inserted) + after
        return "".join(parts[::2])
