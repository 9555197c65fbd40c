"""Writing calls as a model would, for examples and for templates that do not write them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sayso.prompts.formats.description import ID, INDEX, ITEM, KEY, NAME, Calls, Notation, Tags
from sayso.sampling.variants import type_of


def write_calls(format: Calls, calls: Sequence[Mapping[str, Any]]) -> str:
    """`calls` are a message's `tool_calls`."""
    text = ""
    for index, call in enumerate(calls):
        head = format.heads[0].lstrip("\n")
        if index:
            head = format.end + "\n" + head if format.between is None else format.between
        for slot, value in {NAME: call["function"]["name"], ID: call["id"], INDEX: index}.items():
            head = head.replace(slot, str(value))
        text += head + _write_arguments(format, call["function"]["arguments"])
    return text + format.end.replace(ID, calls[-1]["id"])


def write_value(value: Any, notation: Notation) -> str:
    quote = notation.raw_quote
    if quote and isinstance(value, str):
        return quote + value + quote
    if quote and isinstance(value, dict):
        return "{" + ",".join(f"{k}:{write_value(v, notation)}" for k, v in value.items()) + "}"
    if quote and isinstance(value, list):
        return "[" + ",".join(write_value(item, notation) for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)


def write_tagged(value: Any, tags: Tags, notation: Notation) -> str:
    """An argument's value, without its tags."""
    if tags.nested and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else [(ITEM, item) for item in value]
        return "".join(tags.next + _write_member(k, v, tags, notation) for k, v in members)
    return value if isinstance(value, str) and not tags.quote else write_value(value, notation)


def _write_member(key: str, value: Any, tags: Tags, notation: Notation) -> str:
    written = write_tagged(value, tags, notation)
    return key + tags.assign[type_of(value)] + written + tags.close.replace(KEY, key)


def _write_arguments(format: Calls, arguments: Mapping[str, Any]) -> str:
    if (tags := format.tags) is None:
        return write_value(arguments, format.notation)
    members = [_write_member(*member, tags, format.notation) for member in arguments.items()]
    return tags.first + tags.next.join(members) + tags.last if members else tags.empty
