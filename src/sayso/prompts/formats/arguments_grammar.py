"""The grammar of a tool's arguments: its schema, in the way that a format writes values.

Objects and arrays are laid out here, so that properties can come in any order and in any notation.
Numbers and JSON strings are left to llguidance.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from sayso.prompts.formats.description import (
    CDATA_CLOSE,
    CDATA_OPEN,
    ITEM,
    KEY,
    Calls,
    Tags,
    lead,
)
from sayso.prompts.formats.lark import FREE_KEY, Lark, either, without
from sayso.prompts.formats.offer import MOST_LISTED
from sayso.prompts.formats.strings import allowed_strings
from sayso.prompts.formats.writing import write_tagged, write_value
from sayso.sampling.grammar import ANY_TEXT, Grammar, literal, prepared_json
from sayso.sampling.quoting import quoted
from sayso.sampling.variants import Schema, TooManyVariants, variants

_MOST_IN_ANY_ORDER = 64  # a rule's parameter has a bit for each property
_NOT_LAID_OUT = ("allOf", "patternProperties", "minProperties", "maxProperties")
_NUMERIC = ("type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_ESCAPE = (
    r"""\\(["'\\\/bfnrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"""
)
_JSON_STRING = r"""/"([^"\\\x00-\x1f]|\\(["\\\/bfnrt]|u[0-9a-fA-F]{4}))*"/"""

# Writes a property, given its key (None for any that is not listed), its schema, and whether it
# is the first. None if no value matches.
Member = Callable[[str | None, Any, bool], str | None]


class ArgumentsGrammar:
    def __init__(self, lark: Lark, format: Calls, root: Schema, text: Grammar | None) -> None:
        """`text` is the grammar of a custom tool's one string."""
        self._lark = lark
        self._notation, self._tags = format.notation, format.tags
        self._root = root
        self._text = text
        self._rules: dict[tuple[str, str], str] = {}
        self._space = r"/\s{1,40}/?" if format.notation.indented else ""
        gap = r"\s{0,40}" if format.notation.indented else " ?"
        self._comma, self._colon = ('","', '":"') if self._is_bare else (f"/,{gap}/", "/: ?/")
        self.unenforced: dict[str, None] = {}  # keywords

    @property
    def _is_bare(self) -> bool:
        return bool(self._notation.raw_quote)

    def build(self, after: str, after_none: str) -> str:
        """`after` follows the arguments. With tags, `after_none` does if there are none."""
        if (tags := self._tags) is None:
            return f"{self._value(self._root)} {after}"
        objects = self._variants(self._root)
        return either(self._tagged_object(o, tags, tags.first, after, after_none) for o in objects)

    def _variants(self, schema: Any) -> list[Schema]:
        found = variants(schema, self._root)
        self.unenforced |= {key: None for v in found for key in _NOT_LAID_OUT if key in v}
        return found

    def _memoized(self, schema: Any, closer: str, options: Callable[[], Iterator[str]]) -> str:
        key = (json.dumps(schema), closer)
        if key not in self._rules:
            name = self._rules[key] = self._lark.reserve()
            self._lark.define(name, either(options()))
        return self._rules[key]

    def _is_possible(self, schema: Any) -> bool:
        return bool(variants(schema, self._root))

    def _value(self, schema: Any) -> str:
        def options() -> Iterator[str]:
            found = variants(schema, self._root)
            if not self._is_bare and any(key in v for v in found for key in _NOT_LAID_OUT):
                definitions = {"$defs": self._root.get("$defs", {})}
                yield self._lark.embed(prepared_json(schema | definitions))
            else:
                yield from map(self._typed, self._variants(schema))

        return self._memoized(schema, "", options)

    def _typed(self, schema: Schema) -> str:
        if "enum" in schema:
            return self._enum(schema["enum"])
        match schema["type"]:
            case "null":
                return self._enum([None])
            case "boolean":
                return self._enum([True, False])
            case "string":
                return self._string(schema)
            case "array":
                return f'"[" {self._space} {self._items(schema)} {self._space} "]"'
            case "object":
                return self._object(schema)
        return self._lark.embed(prepared_json({k: schema[k] for k in _NUMERIC if k in schema}))

    def _enum(self, values: list[Any]) -> str:
        """As one lexeme where possible, since the parser follows only so many at once."""
        lark, quote = self._lark, self._notation.raw_quote
        if quote and isinstance(values[0], str):
            return f"{lark.spell(quote)} {lark.spell(quote, either(map(literal, values)))}"
        texts = [text for value in values for text in self._spellings(value)]
        if quote and isinstance(values[0], list | dict):
            return either(map(lark.spell, texts))
        return lark.lexeme(either(map(literal, texts)))

    def _spellings(self, value: Any) -> list[str]:
        is_word = value is None or isinstance(value, bool)
        in_python = self._notation.python_words if is_word else self._notation.python_strings
        in_ascii = isinstance(value, str) and not self._is_bare
        others = [repr(value)] * in_python + [json.dumps(value)] * in_ascii
        return [write_value(value, self._notation), *others]

    def _string(self, schema: Schema) -> str:
        lark, quote = self._lark, self._notation.raw_quote
        if quote:
            return f"{lark.spell(quote)} {self._raw_string(schema, quote)}"
        if self._text:
            return lark.embed(quoted(self._text))
        body = allowed_strings(schema)
        if body == ANY_TEXT and self._notation.python_strings:
            return either(lark.lexeme(rf"/{q}([^{q}\\]|{_ESCAPE})*{q}/") for q in "\"'")
        if body == ANY_TEXT:
            return lark.lexeme(_JSON_STRING)  # llguidance's own has few of the \u escapes
        options = [lark.embed(prepared_json(schema))]
        if body and self._notation.python_strings:
            options.append(lark.lexeme(rf""""'" ({body} & /[^'\\]*/) "'" """))
        return either(options)

    def _raw_string(self, schema: Schema, close: str, cdata: bool = False) -> str:
        lark, end = self._lark, lead(close)
        body = lark.inline(self._text) if self._text else allowed_strings(schema)
        if self._text and body is None:
            return f"{lark.embed(self._text)} {lark.spell(close)}"
        if body is None:
            self.unenforced["pattern"], body = None, ANY_TEXT
        if not cdata:
            return lark.after_free(without([end], body), close, end)
        plain = f"({body} & ~({literal(CDATA_OPEN)} {ANY_TEXT}))"
        wrapped = f"{literal(CDATA_OPEN)} {without([CDATA_CLOSE + end], body)}"
        options = [
            lark.after_free(without([end], plain), close, end),
            lark.after_free(wrapped, CDATA_CLOSE + close, CDATA_CLOSE + end),
        ]
        return either(options)

    def _items(self, schema: Schema) -> str:
        return self._sequence(schema, self._value, self._comma)

    def _sequence(self, schema: Schema, item: Callable[[Any], str], separator: str) -> str:
        listed, rest = list(schema.get("prefixItems", ())), schema.get("items", True)
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        listed = listed or [rest]
        count = next((at for at, s in enumerate(listed) if not self._is_possible(s)), len(listed))
        if count < len(listed) or not self._is_possible(rest):
            most = count if most is None else min(most, count)
        tail = ""
        if most is None or most > len(listed):
            limit = "" if most is None else int(most) - len(listed)
            tail = f"({separator} {item(rest)}){{{max(0, least - len(listed))},{limit}}}"
        for at in reversed(range(len(listed) if most is None else min(int(most), len(listed)))):
            rule = self._lark.rule(f"{separator * bool(at)} {item(listed[at])} {tail}")
            tail = rule + "?" * (at >= least)
        return tail

    def _object(self, schema: Schema) -> str:
        def spellings(key: str) -> list[str]:
            return [literal(text) for text in ([key] if self._is_bare else self._spellings(key))]

        def member(key: str | None, value: Any, is_first: bool) -> str | None:
            if not self._is_possible(value):
                return None
            if key is None:
                free = FREE_KEY if self._is_bare else _JSON_STRING
                if self._notation.python_strings:
                    free = rf"({free} | /'([^'\\]|{_ESCAPE})*'/)"
                name = _other_than(free, [s for key in _listed(schema) for s in spellings(key)])
            else:
                name = either(spellings(key))
            before = self._space if is_first else self._comma
            return f"{before} {self._lark.lexeme(name)} {self._colon} {self._value(value)}"

        close = f'{self._space} "}}"'
        return f'"{{" {self._members(schema, member, close, close)}'

    def _tagged_object(self, schema: Schema, tags: Tags, first: str, after: str, empty: str) -> str:
        other = _other_than(FREE_KEY, list(map(literal, _listed(schema))))

        def member(key: str | None, value: Any, is_first: bool) -> str | None:
            return self._tagged(first if is_first else tags.next, key, other, value, tags)

        return self._members(schema, member, after, empty)

    def _tagged(
        self, before: str, key: str | None, other: str, value: Any, tags: Tags
    ) -> str | None:
        name = KEY if key is None else key
        close = tags.close.replace(KEY, name)
        options = [
            self._lark.spell(before + name + tags.assign[variant["type"]], key=other)
            + f" {self._tagged_value(variant, tags, close)}"
            for variant in self._variants(value)
        ]
        return self._lark.rule(either(options)) if options else None

    def _tagged_value(self, schema: Schema, tags: Tags, close: str) -> str:
        lark, type = self._lark, schema["type"]

        def item(value: Any) -> str:
            return self._tagged(tags.next, ITEM, "", value, tags) or ""

        def options() -> Iterator[str]:
            closing = lark.spell(close)
            if "enum" in schema and type == "string" and not tags.quote:
                yield lark.spell(close, either(map(literal, schema["enum"])))
            elif "enum" in schema and tags.nested:
                for value in schema["enum"]:
                    yield lark.spell(write_tagged(value, tags, self._notation) + close)
            elif type == "string" and not tags.quote:
                yield self._raw_string(schema, close, tags.cdata)
            elif type == "object" and tags.nested:
                yield self._tagged_object(schema, tags, tags.next, closing, closing)
            elif type == "array" and tags.nested:
                yield f"{self._sequence(schema, item, '')} {closing}"
            else:
                yield f"{self._typed(schema)} {closing}"
                if type == "null" and tags.nested:
                    yield closing

        return self._memoized(schema, f"then {close}", options)

    def _members(self, schema: Schema, member: Member, close: str, empty: str) -> str:
        """Each listed property at most once, and all that are required."""
        lark, required = self._lark, dict.fromkeys(schema.get("required", ()))
        extra = schema.get("additionalProperties", True)
        schemas = dict.fromkeys(required, extra) | schema.get("properties", {})
        if len(schemas) > MOST_LISTED:  # the parts of an allOf add up
            raise TooManyVariants
        if len(schemas) > _MOST_IN_ANY_ORDER:
            schemas = schema.get("properties", {}) | schemas
        written = {
            key: (first, member(key, value, False))
            for key, value in (schemas | {None: extra}).items()
            if (first := member(key, value, True))
        }
        others = written.pop(None, None)
        if len(written) > _MOST_IN_ANY_ORDER:
            tail = f"({others[1]})* {close}" if others else close
            start = either([f"{others[0]} {tail}", empty]) if others else empty
            for key, (first, later) in reversed(written.items()):
                skips = key not in required
                start = lark.rule(f"{first} {tail}" + f" | {start}" * skips)
                tail = lark.rule(f"{later} {tail}" + f" | {tail}" * skips)
            return start

        rest, needed = lark.reserve(), len(required.keys() & written.keys())
        starts = [] if needed else [empty]
        steps = [close + f" %if is_ones([0:{needed}])" * bool(needed)]
        for bit, (first, later) in enumerate(written.values()):
            starts.append(f"{first} {rest}::{1 << bit:#x}")
            steps.append(f"{later} {rest}::set_bit({bit}) %if bit_clear({bit})")
        if not written:
            return either([empty, f"{others[0]} ({others[1]})* {close}"]) if others else empty
        if others:
            starts.append(f"{others[0]} {rest}::0x0")
            steps.append(f"{others[1]} {rest}::_")
        lark.define(f"{rest}::_", " | ".join(steps))
        return lark.rule(" | ".join(starts))


def _listed(schema: Schema) -> list[str]:
    return [*schema.get("properties", ()), *schema.get("required", ())]


def _other_than(free: str, taken: list[str]) -> str:
    return f"({free} & ~{either(taken)})" if taken else free
