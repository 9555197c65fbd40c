"""llama.cpp's GBNF, translated to Lark without changing which texts it accepts."""

import re

from sayso.sampling.bnf import Translation
from sayso.sampling.grammar import Grammar, lark

_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {sign: sign for sign in "\\\"[]-^/'"}


def is_gbnf(source: str) -> bool:
    return re.search(r"^\s*[\w-]+\s*::=", source, re.MULTILINE) is not None


def gbnf(source: str, param: str | None = None) -> Grammar:
    return lark(_Gbnf(source, param).to_lark(), param=param)


class _Gbnf(Translation):
    start = "root"
    tokens = re.compile(
        r"""(?P<skip>\s+|\#[^\n]*)
          | (?P<rule>[\w-]+)\s*::=
          | (?P<name>[\w-]+)
          | "(?P<text>(?:[^"\\]|\\.)*)"
          | \[(?P<set>(?:[^\]\\]|\\.)*)\]
          | <\[(?P<token>\d+)\]>
          | (?P<repeat>[*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
          | (?P<any>\.)
          | (?P<sign>[|()])""",
        re.VERBOSE | re.DOTALL | re.ASCII,
    )

    def read(self, kind: str, value: str) -> None:
        match kind:
            case "rule":
                self.begin_rule(value)
            case "name":
                self.add_name(value)
            case "text":
                self.add_text([self._code(c) for c in re.findall(_CHARACTER, value, re.DOTALL)])
            case "set":
                self.add(self._set(value))
            case "token":
                self.has_token_ids = True
                self.add(f"<[{value}]>")
            case "repeat":
                self.repeat("".join(value.split()))
            case "any":
                self.add("/(?s:.)/")
            case _:
                self.add_sign(value)

    def _set(self, source: str) -> str:
        ranges = [
            self._code(low) + (f"-{self._code(high)}" if high else "")
            for low, high in _RANGE.findall(source.removeprefix("^"))
        ]
        if not ranges:
            self.fail("a character class is empty")
        return f"/[{'^' * source.startswith('^')}{''.join(ranges)}]/"

    def _code(self, character: str) -> str:
        if len(character) == 2 and character[1] not in _ESCAPES:
            self.fail(f"{character} is not an escape")
        if len(character) > 2:
            return rf"\x{{{character[2:]}}}"
        return rf"\x{{{ord(_ESCAPES[character[1]] if len(character) == 2 else character):x}}}"
