"""Reading a call's arguments in any format, and passing them on as JSON while they are written."""

import json
import re
from collections.abc import Collection
from typing import Any

from pydantic_core import from_json

from sayso.prompts.formats.description import (
    CDATA_CLOSE,
    CDATA_OPEN,
    ITEM,
    KEY,
    Calls,
    Notation,
    Tags,
    lead,
)
from sayso.prompts.formats.offer import Offer
from sayso.sampling.variants import Schema, TooManyVariants, member_schema, type_of, variants
from sayso.text.scanner import Reading, Scanner, Sink

_SPACE, _WORD = re.compile(r"\s*"), re.compile(r"[\w.+-]*")
_UNESCAPED = {quote: re.compile(rf"[^{quote}\\]*") for quote in "\"'"}
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_STARTS = {
    "null": ["null", "None"],
    "boolean": ["true", "false", "True", "False"],
    "array": "[",
    "object": "{",
    **dict.fromkeys(("number", "integer"), "-0123456789"),
}


class Unfinished(Exception):
    """The text ends, or leaves the format, inside a call."""


def needed(found: str | None) -> str:
    if found is None:
        raise Unfinished
    return found


class _Json:
    """Where the arguments go. Of a custom tool's, only the text of its one string does."""

    def __init__(self, sink: Sink, text_only: bool = False) -> None:
        self._sink, self._text_only = sink, text_only

    def sign(self, text: str) -> None:
        if not self._text_only:
            self._sink(text)

    def key(self, key: str) -> None:
        self.sign(json.dumps(key, ensure_ascii=False))

    def text(self, text: str) -> None:
        self._sink(text if self._text_only else json.dumps(text, ensure_ascii=False)[1:-1])


class _Values:
    """JSON, or Python's or Gemma's version of it. It keeps a stack, so depth is no danger."""

    def __init__(self, scanner: Scanner, notation: Notation, out: _Json) -> None:
        self._scanner, self._raw_quote, self._out = scanner, notation.raw_quote, out
        self._quotes = [notation.raw_quote] if notation.raw_quote else list(_UNESCAPED)

    def read(self) -> Reading[None]:
        scanner, out = self._scanner, self._out
        open: list[str] = []
        wants_key = False
        while True:
            yield from scanner.span(_SPACE)
            sign = yield from scanner.accept([*"{}[],:", *self._quotes])
            if wants_key and sign != "}":
                out.key((yield from self._key(sign)))
            elif sign in self._quotes:
                out.sign('"')
                yield from self._string(sign, out.text)
                out.sign('"')
            elif sign:
                out.sign(sign + " " * (sign in ",:"))
                if sign in "{[":
                    open.append(sign)
                elif sign in "}]" and open:
                    open.pop()
            else:
                word = needed((yield from scanner.span(_WORD)) or None)
                out.sign(_PYTHON_WORDS.get(word, word))
            if not open:
                return
            wants_key = sign in ("{", ",") and open[-1] == "{"

    def _key(self, quote: str | None) -> Reading[str]:
        parts: list[str] = []
        if quote in self._quotes:
            yield from self._string(quote, parts.append)
        else:
            needed((yield from self._scanner.until([":"], parts.append)))
        return "".join(parts)

    def _string(self, quote: str, sink: Sink) -> Reading[None]:
        if self._raw_quote:
            needed((yield from self._scanner.skip_past([quote], sink)))
            return
        while True:
            yield from self._scanner.span(_UNESCAPED[quote], sink)
            if needed((yield from self._scanner.accept([quote, "\\"]))) == quote:
                return
            text = yield from self._escaped()
            while "\ud800" <= text[-1] < "\udc00" and (yield from self._scanner.accept(["\\"])):
                text += yield from self._escaped()
            sink(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    def _escaped(self) -> Reading[str]:
        sign = needed((yield from self._scanner.take(1)) or None)
        if sign not in _HEX_DIGITS:
            return _ESCAPED.get(sign, sign)
        digits = yield from self._scanner.take(_HEX_DIGITS[sign])
        try:
            return chr(int(needed(digits if len(digits) == _HEX_DIGITS[sign] else None), 16))
        except (ValueError, OverflowError):
            raise Unfinished from None


class ArgumentsReader:
    def __init__(self, scanner: Scanner, format: Calls, offer: Offer, sink: Sink) -> None:
        self._scanner, self._format, self._root = scanner, format, offer.schema
        self._out = _Json(sink, offer.tool.custom)
        self._values = _Values(scanner, format.notation, self._out)

    def read(self) -> Reading[None]:
        if (tags := self._format.tags) is None:
            yield from self._values.read()
            return
        tails = [lead(t) for t in (self._format.end, self._format.between) if t is not None]
        self._out.sign("{")
        empty = [tags.empty + tail for tail in tails]
        if needed((yield from self._scanner.peek([tags.first, *empty]))) == tags.first:
            ends = [tags.last + tail for tail in tails]
            yield from self._members(tags, tags.first, ends, self._variants([self._root]))
            yield from self._scanner.accept([tags.last])
        self._out.sign("}")

    def _variants(self, schemas: list[Any]) -> list[Schema]:
        try:
            return [variant for schema in schemas for variant in variants(schema, self._root)]
        except (TooManyVariants, RecursionError):
            return variants(True, {})

    def _members(
        self, tags: Tags, opener: str, ends: list[str], owners: list[Schema], keyed: bool = True
    ) -> Reading[None]:
        scanner, count = self._scanner, 0
        while needed((yield from scanner.peek([opener, *ends]))) == opener:
            yield from scanner.accept([opener])
            parts: list[str] = []
            assign = needed((yield from scanner.skip_past({*tags.assign.values()}, parts.append)))
            key = "".join(parts)
            self._out.sign(", " * bool(count))
            if keyed:
                self._out.key(key)
                self._out.sign(": ")
            schemas = [member_schema(o, key) if keyed else _item(o, count) for o in owners]
            allowed = [v for v in self._variants(schemas) if tags.assign[v["type"]] == assign]
            yield from self._value(tags, tags.close.replace(KEY, key), allowed)
            opener, count = tags.next, count + 1

    def _value(self, tags: Tags, close: str, allowed: list[Schema]) -> Reading[None]:
        scanner, types = self._scanner, {variant["type"] for variant in allowed}
        if tags.nested and (yield from self._nested(tags, close, allowed)):
            return
        if tags.quote or (types and "string" not in types):
            yield from self._values.read()
            needed((yield from scanner.accept([close])))
            return
        # Only the schema tells the string 12 from the number.
        if tags.cdata and (yield from scanner.accept([CDATA_OPEN])):
            close, types = CDATA_CLOSE + close, set()
        if (yield from scanner.peek([start for type in types for start in _STARTS.get(type, ())])):
            parts: list[str] = []
            needed((yield from scanner.skip_past([close], parts.append)))
            self._out.sign(self._typed("".join(parts), types))
            return
        self._out.sign('"')
        needed((yield from scanner.skip_past([close], self._out.text)))
        self._out.sign('"')

    def _nested(self, tags: Tags, close: str, allowed: list[Schema]) -> Reading[bool]:
        """Whether the value was made of tags, or of nothing."""
        types = {variant["type"] for variant in allowed}
        item = tags.next + ITEM + tags.assign["string"]
        found = yield from self._scanner.peek([tags.next, item, lead(tags.close)])
        is_empty = found == lead(tags.close)
        if found is None or (is_empty and "string" in types):
            return False
        if is_empty and "null" in types:
            self._out.sign("null")
        else:
            is_array = "array" in types and (found != tags.next or "object" not in types)
            owners = [v for v in allowed if v["type"] == ("array" if is_array else "object")]
            self._out.sign("[" if is_array else "{")
            yield from self._members(tags, tags.next, [lead(tags.close)], owners, not is_array)
            self._out.sign("]" if is_array else "}")
        needed((yield from self._scanner.accept([close])))
        return True

    def _typed(self, text: str, types: Collection[str]) -> str:
        """As JSON: a value of one of the types if the text is one, and otherwise a string."""
        scanner = Scanner()
        scanner.add(text, final=True)
        parts: list[str] = []
        try:
            next(_Values(scanner, self._format.notation, _Json(parts.append)).read(), None)
            type = type_of(from_json(written := "".join(parts), allow_inf_nan=False))
            if not scanner.unread and (type in types or (type == "integer" and "number" in types)):
                return written
        except (Unfinished, ValueError):
            pass
        return json.dumps(text, ensure_ascii=False)


def _item(array: Schema, index: int) -> Any:
    listed = array.get("prefixItems", ())
    return listed[index] if index < len(listed) else array.get("items", True)
