"""llama.cpp's GBNF, translated to Lark without changing which texts it accepts.

llguidance cuts text into the longest lexemes that it can before parsing, where GBNF has no lexer:
with a lexeme for `[a-z]+`, `[a-z]+ "s"` would match nothing. So a grammar with no recursion becomes
one lexeme, and any other gets a lexeme for each character.
"""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NoReturn

from sayso.errors import RequestError
from sayso.sampling.grammar import Grammar, lark

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*)
      | (?P<rule>[\w-]+)\s*::=
      | (?P<name>[\w-]+)
      | "(?P<text>(?:[^"\\]|\\.)*)"
      | \[(?P<set>(?:[^\]\\]|\\.)*)\]
      | <\[(?P<token>\d+)\]>
      | (?P<repeat>[*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
      | (?P<sign>[.|()])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {sign: sign for sign in "\\\"[]-^/'"}
_MAX_NESTING = 100


@dataclass
class _Rule:
    body: list[str]  # Lark, in which a name stands as \0 and its number
    uses: set[int]


def is_gbnf(source: str) -> bool:
    return re.search(r"^\s*[\w-]+\s*::=", source, re.MULTILINE) is not None


def gbnf(source: str, param: str | None = None) -> Grammar:
    return lark(_Translation(source, param).to_lark(), param=param)


class _Translation:
    def __init__(self, source: str, param: str | None) -> None:
        self._source, self._param = source, param
        self._numbers = {"root": 0}
        self._rules: dict[int, _Rule] = {}
        self._has_tokens = False
        self._position = self._depth = 0
        self._rule: _Rule | None = None
        while self._position < len(source):
            if not (token := _TOKEN.match(source, self._position)):
                self._fail(f"{source[self._position : self._position + 20]!r} cannot be read")
            self._add(token.lastgroup or "", token[token.lastgroup or 0])
            self._position = token.end()
        self._end_rule()
        for name, number in self._numbers.items():
            if number not in self._rules:
                raise RequestError(f"The grammar has no rule named {name}.", param)

    def to_lark(self) -> str:
        try:
            TopologicalSorter({number: rule.uses for number, rule in self._rules.items()}).prepare()
            prefix = "r" if self._has_tokens else "R"
        except CycleError:
            prefix = "r"
        lines = [f"\0{number}: {' '.join(rule.body)}" for number, rule in self._rules.items()]
        return "\n".join(["start: \0" + "0", *lines]).replace("\0", prefix)

    def _add(self, kind: str, value: str) -> None:
        if kind == "skip":
            return
        if kind == "rule":
            self._end_rule()
            self._rule = self._rules[self._number(value)] = _Rule([], set())
            return
        if (rule := self._rule) is None:
            self._fail("it must begin with a rule, such as root ::=")
        body = rule.body
        if kind == "name":
            rule.uses.add(self._number(value))
            body.append(f"\0{self._number(value)}")
        elif kind == "text":
            characters = re.findall(_CHARACTER, value, re.DOTALL)
            body.append(
                f"({' '.join(f'/{self._code(c)}/' for c in characters)})" if value else '""'
            )
        elif kind == "set":
            body.append(self._set(value))
        elif kind == "token":
            self._has_tokens = True
            body.append(f"<[{value}]>")
        elif kind == "repeat":
            if not body or body[-1] in "(|":
                self._fail(f"{value} follows nothing")
            body[-1] = f"({body[-1]}){''.join(value.split())}"
        else:
            self._add_sign(value, body)

    def _add_sign(self, sign: str, body: list[str]) -> None:
        self._depth += (sign == "(") - (sign == ")")
        if not 0 <= self._depth <= _MAX_NESTING:
            self._fail(f"its parentheses do not match, or nest more than {_MAX_NESTING} deep")
        if sign in "|)" and (not body or body[-1] in "(|"):
            body.append('""')
        body.append("/(?s:.)/" if sign == "." else sign)
        if sign == ")":
            start = len(body) - 1
            while body[start] != "(":
                start -= 1
            body[start:] = [" ".join(body[start:])]

    def _end_rule(self) -> None:
        if self._depth:
            self._fail("a parenthesis is not closed")
        if self._rule and (not self._rule.body or self._rule.body[-1] == "|"):
            self._rule.body.append('""')

    def _set(self, source: str) -> str:
        ranges = [
            self._code(low) + (f"-{self._code(high)}" if high else "")
            for low, high in _RANGE.findall(source.removeprefix("^"))
        ]
        if not ranges:
            self._fail("a character class is empty")
        return f"/[{'^' * source.startswith('^')}{''.join(ranges)}]/"

    def _code(self, character: str) -> str:
        if len(character) == 2 and character[1] not in _ESCAPES:
            self._fail(f"{character} is not an escape")
        if len(character) > 2:
            return rf"\x{{{character[2:]}}}"
        return rf"\x{{{ord(_ESCAPES[character[1]] if len(character) == 2 else character):x}}}"

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))

    def _fail(self, problem: str) -> NoReturn:
        line = self._source.count("\n", 0, self._position) + 1
        raise RequestError(f"The grammar has an error in line {line}: {problem}.", self._param)
