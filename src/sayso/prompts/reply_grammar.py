"""The grammar of a whole assistant turn: any reasoning, then content or tool calls."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from llguidance import regex_to_lark

from sayso.sampling.grammar import ANY_TEXT, Grammar, json_schema, lark, literal
from sayso.text.reply_parser import END_THINK, THINK, CallFormat, Thinking
from sayso.text.vocabulary import Vocabulary

_MARKERS = re.compile(r"(</?tool_call>|\[TOOL_CALLS\]|</?think>)")
_SAYS_IF_OPEN = {"additionalProperties", "patternProperties", "unevaluatedProperties"}
_COMBINES = {"allOf", "anyOf", "oneOf", "$ref"}


def marker_tokens(vocabulary: Vocabulary) -> frozenset[int]:
    """The control tokens that the reply's parser needs to see."""
    markers = (id for text, id in vocabulary.added.items() if _MARKERS.fullmatch(text))
    return vocabulary.controls.intersection(markers)


def closed(schema: Any) -> Any:
    """Forbid the properties that a schema does not mention; small models invent them otherwise."""
    if not isinstance(schema, dict) or "allOf" in schema:
        return schema
    schema = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            schema[key] = {name: closed(item) for name, item in value.items()}
        elif key in ("anyOf", "oneOf", "prefixItems") and isinstance(value, list):
            schema[key] = value if "properties" in schema else [closed(item) for item in value]
        elif key in ("items", "additionalProperties"):
            schema[key] = closed(value)
    properties, required = schema.get("properties"), schema.get("required")
    if isinstance(properties, dict) and not schema.keys() & (_SAYS_IF_OPEN | _COMBINES):
        unlisted = (
            [name for name in required if isinstance(name, str)]
            if isinstance(required, list)
            else []
        )
        schema["properties"] = properties | {
            name: {} for name in unlisted if name not in properties
        }
        schema["additionalProperties"] = False
    return schema


class ReplyGrammar:
    def __init__(
        self, vocabulary: Vocabulary, thinking: Thinking, format: CallFormat | None
    ) -> None:
        self._controls = {t: id for t, id in vocabulary.added.items() if id in vocabulary.controls}
        self._thinking = thinking
        self._format = format

    def build(
        self,
        content: Grammar | None,
        functions: Sequence[Mapping[str, Any]],
        must_call: bool,
        parallel: bool,
    ) -> Grammar | None:
        if self._format is None and (content is None or self._thinking == "no"):
            return content
        parts = [content] if content else []
        rules, answers = [], []
        if self._format and functions:
            schemas = [self._arguments(function) for function in functions]
            parts += schemas
            rules += self._call_rules(self._format, functions, schemas, parallel)
            answers.append(self._way_to_calls(self._format, rules, not content and not must_call))
        if not must_call:
            answers.append(content.reference if content else "TEXT?")
            rules.append(f"TEXT: {self._free_text()}")
        start = f"start: {self._reasoning(rules)} ({' | '.join(answers)})"
        return lark("\n".join([start, *rules]), *parts)

    def _arguments(self, function: Mapping[str, Any]) -> Grammar:
        schema = dict(function.get("parameters") or {}) | {"type": "object"}
        if not schema.keys() & _COMBINES:
            schema.setdefault("properties", {})
        return json_schema(closed(schema), "tools")

    def _call_rules(
        self,
        format: CallFormat,
        functions: Sequence[Mapping[str, Any]],
        schemas: Sequence[Grammar],
        parallel: bool,
    ) -> list[str]:
        """`calls` is everything after the opener."""
        calls = [
            literal(f'{literal(function["name"])}, "{format.arguments_key}": ') + schema.reference
            for function, schema in zip(functions, schemas, strict=True)
        ]
        head = '{"name": '
        first = self._spell((format.before + head).removeprefix(format.opener))
        more = ""
        if parallel and format.between is not None:
            more = f"({self._spell('}' + format.between + head)} call)*"
        end = self._spell("}" + format.after)
        return [f"calls: {first} call {more} {end}", f"call: {' | '.join(calls)}"]

    def _way_to_calls(self, format: CallFormat, rules: list[str], after_text: bool) -> str:
        if not after_text:
            return f"{self._spell(format.opener)} calls"
        if format.opener in self._controls:
            return f"TEXT? {self._spell(format.opener)} calls"
        lead = r"/\s*/" if format.only_at_start else ANY_TEXT
        rules.append(f"opened[lazy]: ({lead} {literal(format.opener)}) {self._not_thinking()}")
        return "opened calls"

    def _free_text(self) -> str:
        assert self._format is not None or self._thinking != "no"
        if self._format is None:
            return ANY_TEXT
        lead = r"/\s*/" if self._format.only_at_start else ANY_TEXT
        calling = f"({lead} {literal(self._format.opener)} {ANY_TEXT})"
        return f"/(?s:.+)/ & ~{calling} {self._not_thinking()}"

    def _not_thinking(self) -> str:
        return rf"& ~/\s*{THINK}(?s:.*)/" if self._thinking == "possible" else ""

    def _reasoning(self, rules: list[str]) -> str:
        if self._thinking == "no":
            return ""
        opening = "" if self._thinking == "open" else THINK
        if END_THINK in self._controls:
            end = regex_to_lark(END_THINK)
            rules.append(f"THOUGHT: /(?s:.+)/ & ~/(?s:.*){end}(?s:.*)/")
            rules.append(f"thought: {self._spell(opening)} THOUGHT? {self._spell(END_THINK)}")
        else:
            start = opening and f"/ ?/ {literal(opening)}"
            rules.append(f"thought[lazy]: {start} {ANY_TEXT} {literal(END_THINK)}")
        return rf"(thought /\n\n?/?){'?' if opening else ''}"

    def _spell(self, text: str) -> str:
        """A fixed text, in which markers that are control tokens stand as those tokens."""
        pieces = [piece for piece in _MARKERS.split(text) if piece]
        if not any(piece in self._controls for piece in pieces):
            return literal(text)
        return " ".join(
            f"<[{self._controls[piece]}]>" if piece in self._controls else literal(piece)
            for piece in pieces
        )
