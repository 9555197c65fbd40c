"""Putting a Lark grammar together from fixed texts, some parts of which are control tokens.

llguidance's lexer takes the longest lexeme and never goes back. So texts that can come at the same
place must each be one lexeme from that place on, and free text must stop short of what follows it.
"""

import re
from collections.abc import Iterable, Mapping

from sayso.prompts.formats.description import ID, INDEX, KEY, SLOT
from sayso.sampling.grammar import ANY_TEXT, Grammar, lark, literal
from sayso.sampling.quoting import as_lexeme

FREE_KEY = r"""/[^\s<>"'=:,(){}\[\]]{1,128}/"""
_SLOTS = {ID: "/[a-zA-Z0-9_-]{1,40}/", INDEX: "/[0-9]{1,4}/", KEY: FREE_KEY}


class Controls:
    """The control tokens that a format's texts spell."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        spellings = "|".join(map(re.escape, sorted(ids, key=len, reverse=True)))
        self._pattern = re.compile(f"({spellings or '(?!)'})")

    def split(self, text: str) -> list[str]:
        """Text and control tokens by turns, with text first and last."""
        return self._pattern.split(text)


def without(markers: Iterable[str], body: str = ANY_TEXT) -> str:
    listed = " | ".join(map(literal, dict.fromkeys(markers)))
    return f"({body} & ~({ANY_TEXT} ({listed}) {ANY_TEXT}))" if listed else body


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(options))})"


class Lark:
    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._lines: list[str] = []
        self._count = 0
        self._names: dict[tuple[str, str], str] = {}
        self._parts: dict[Grammar, None] = {}

    def grammar(self, start: str, param: str | None) -> Grammar:
        return lark("\n".join([f"start: {start}", *self._lines]), *self._parts, param=param)

    def embed(self, grammar: Grammar) -> str:
        self._parts[grammar] = None
        return self.rule(grammar.reference)

    def inline(self, grammar: Grammar) -> str | None:
        """As one lexeme, if it can be one. Only then is it sure not to run into what follows."""
        name = self.reserve().upper()
        lines = as_lexeme(grammar, name)
        self._lines += lines or ()
        return name if lines else None

    def reserve(self) -> str:
        """The name of a rule that can refer to itself."""
        self._count += 1
        return f"r{self._count}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str) -> str:
        return self._named("rule", body)

    def lexeme(self, body: str) -> str:
        return self._named("lexeme", body)

    def spell(self, text: str, before: str = "", key: str = FREE_KEY) -> str:
        """A fixed text. `before` is a regular expression that becomes part of its first lexeme."""
        symbols = []
        for index, piece in enumerate(self._controls.split(text)):
            if index % 2:
                symbols.append(f"<[{self._controls.ids[piece]}]>")
            elif body := f"{'' if index else before} {_regular(piece, key)}".strip():
                symbols.append(self.lexeme(body))
        return " ".join(symbols) or '""'

    def after_free(self, free: str, text: str, trigger: str) -> str:
        """Free text up to the trigger, and then the fixed text that begins with the trigger."""
        if len(self._controls.split(text)[0]) < len(trigger):  # a control token ends it
            return self.spell(text, before=free)
        ended = self._named("lazy", f"({free}) {literal(trigger)}")
        return f"{ended} {self.spell(text.removeprefix(trigger))}"

    def _named(self, kind: str, body: str) -> str:
        if (kind, body) not in self._names:
            name = self.reserve().upper() if kind == "lexeme" else self.reserve()
            self._names[kind, body] = name
            self.define(name + "[lazy]" * (kind == "lazy"), body)
        return self._names[kind, body]


def _regular(text: str, key: str) -> str:
    slots = [(_SLOTS | {KEY: key})[slot] for slot in SLOT.findall(text)]
    pieces = [literal(piece) if piece else "" for piece in SLOT.split(text)]
    return " ".join(f"{piece} {slot}" for piece, slot in zip(pieces, [*slots, ""], strict=True))
