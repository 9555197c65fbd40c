"""What the translations of BNF dialects to Lark share.

llguidance cuts text into the longest lexemes that it can before parsing, where these dialects have
no lexer: with a lexeme for `[a-z]+`, `[a-z]+ "s"` would match nothing. So a grammar with no
recursion becomes one lexeme, and any other gets a lexeme for each character.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar, NoReturn

from sayso.errors import RequestError

_MAX_NESTING = 100


@dataclass
class _Rule:
    body: list[str] = field(default_factory=list)  # Lark, in which a name is \0 and its number
    uses: set[int] = field(default_factory=set)


class Translation(ABC):
    start: ClassVar[str]
    tokens: ClassVar[re.Pattern[str]]  # with one named group for each kind, `skip` among them

    def __init__(self, source: str, param: str | None) -> None:
        self.has_token_ids = False
        self._source, self._param = source, param
        self._numbers = {self.start: 0}
        self._rules: dict[int, _Rule] = {}
        self._position = self._depth = 0
        self._rule: _Rule | None = None
        while self._position < len(source):
            if not (token := self.tokens.match(source, self._position)):
                self.fail(f"{source[self._position : self._position + 20]!r} cannot be read")
            if token.lastgroup and token.lastgroup != "skip":
                self.read(token.lastgroup, token[token.lastgroup])
            self._position = token.end()
        self.end_rule()
        for name, number in self._numbers.items():
            if number not in self._rules:
                raise RequestError(f"The grammar has no rule named {name}.", param)

    @abstractmethod
    def read(self, kind: str, value: str) -> None: ...

    def to_lark(self) -> str:
        try:
            TopologicalSorter({number: rule.uses for number, rule in self._rules.items()}).prepare()
            prefix = "r" if self.has_token_ids else "R"
        except CycleError:
            prefix = "r"
        lines = [f"\0{number}: {' '.join(rule.body)}" for number, rule in self._rules.items()]
        return "\n".join(["start: \0" + "0", *lines]).replace("\0", prefix)

    def begin_rule(self, name: str, extends: bool = False) -> None:
        """A rule whose name is taken replaces the earlier one, or `extends` its alternatives."""
        self.end_rule()
        number = self._number(name)
        if extends and number in self._rules:
            self._rules[number].body.append("|")
        else:
            self._rules[number] = _Rule()
        self._rule = self._rules[number]

    def end_rule(self) -> None:
        if self._depth:
            self.fail("a bracket is not closed")
        if self._rule and (not self._rule.body or self._rule.body[-1] == "|"):
            self._rule.body.append('""')
        self._rule = None

    def add(self, lark: str) -> None:
        self._current.body.append(lark)

    def add_name(self, name: str) -> None:
        self._current.uses.add(self._number(name))
        self.add(f"\0{self._number(name)}")

    def add_text(self, codes: list[str]) -> None:
        """Each character is given as a regular expression's escape."""
        self.add(f"({' '.join(f'/{code}/' for code in codes)})" if codes else '""')

    def repeat(self, count: str) -> None:
        body = self._current.body
        if not body or body[-1] in "(|":
            self.fail(f"{count} follows nothing")
        body[-1] = f"({body[-1]}){count}"

    def add_sign(self, sign: str) -> None:
        """One of ( | )"""
        body = self._current.body
        self._depth += (sign == "(") - (sign == ")")
        if not 0 <= self._depth <= _MAX_NESTING:
            self.fail(f"its parentheses do not match, or nest more than {_MAX_NESTING} deep")
        if sign in "|)" and (not body or body[-1] in "(|"):
            body.append('""')
        body.append(sign)
        if sign == ")":
            start = len(body) - 1
            while body[start] != "(":
                start -= 1
            body[start:] = [" ".join(body[start:])]

    def fail(self, problem: str) -> NoReturn:
        line = self._source.count("\n", 0, self._position) + 1
        raise RequestError(f"The grammar has an error in line {line}: {problem}.", self._param)

    @property
    def _current(self) -> _Rule:
        return self._rule or self.fail(f"it must begin with a rule, such as {self.start} ::=")

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))
