"""Descriptions of the texts that a reply may be, in the form that llguidance compiles."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llguidance import regex_to_lark

import sayso.limits as limits
from sayso.errors import RequestError
from sayso.sampling.schema import most_optional, prepare

ANY_TEXT = "/(?s:.*)/"
_INLINE_SCHEMA = re.compile(r"%json\s*(?=\{)")

# With free whitespace, a small model can emit it forever, and far fewer tokens are forced.
_FIXED_SEPARATORS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class Grammar:
    kind: str  # llguidance's name for the syntax
    source: str
    parts: tuple["Grammar", ...] = ()  # the grammars to which the source refers
    param: str | None = None  # the field of the request that it came from
    ends_early: bool = False  # at the first token with which the text matches

    @cached_property
    def reference(self) -> str:
        """How a Lark grammar names this one."""
        return f"@g{hashlib.sha256(f'{self.kind}{self.source}'.encode()).hexdigest()[:16]}"

    def serialize(self) -> str:
        grammars = {grammar.reference: grammar for grammar in self._with_parts()}
        return json.dumps({"grammars": [grammar._entry() for grammar in grammars.values()]})

    def _with_parts(self) -> Iterator["Grammar"]:
        yield self
        for part in self.parts:
            yield from part._with_parts()

    def _entry(self) -> dict[str, Any]:
        source = json.loads(self.source) if self.kind == "json_schema" else self.source
        return {"name": self.reference.removeprefix("@"), self.kind: source}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def lark(source: str, *parts: Grammar, param: str | None = None) -> Grammar:
    for schema in _inline_schemas(source):
        _check_optional(schema, param)
    inherited = next((part.param for part in parts if part.param), None)
    return Grammar("lark_grammar", source, parts, param or inherited)


def regex(pattern: str, param: str | None = None) -> Grammar:
    return lark(f"start: /{regex_to_lark(pattern, '') or '(?:)'}/", param=param)


def choice(options: Sequence[str], param: str | None = None) -> Grammar:
    return lark(f"start: CHOICE\nCHOICE: {' | '.join(map(literal, options))}", param=param)


def json_schema(schema: Mapping[str, Any], param: str | None = None) -> Grammar:
    """Refuses a schema that cannot be enforced in full."""
    _check_optional(schema, param)
    prepared = prepare(schema)
    if prepared.relaxed:
        raise RequestError(
            f"The schema cannot be enforced, because of {prepared.relaxed[0]}.",
            param,
            code="invalid_constraint",
        )
    return prepared_json(prepared.schema, param)


def prepared_json(schema: Mapping[str, Any], param: str | None = None) -> Grammar:
    source = json.dumps({**schema, "x-guidance": _FIXED_SEPARATORS})
    return Grammar("json_schema", source, param=param)


def _inline_schemas(source: str) -> Iterator[Any]:
    end = 0
    while start := _INLINE_SCHEMA.search(source, end):
        try:
            schema, end = json.JSONDecoder().raw_decode(source, start.end())
        except (ValueError, RecursionError):
            return  # the compiler will say what is wrong, if anything is
        yield schema


def _check_optional(schema: Any, param: str | None) -> None:
    """The parser's time grows with more than the square of their number."""
    if (count := most_optional(schema)) > limits.OPTIONAL_PROPERTIES:
        raise RequestError(
            f"An object in the schema has {count} optional properties, and the limit is "
            f"{limits.OPTIONAL_PROPERTIES}.",
            param,
            code="invalid_constraint",
        )


def after_text(text: str, grammar: Grammar | None) -> Grammar:
    if grammar is None:
        return lark(f"start: {literal(text)} {ANY_TEXT}")
    return lark(f"start: {literal(text)} {grammar.reference}", grammar)
