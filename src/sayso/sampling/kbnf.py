"""ai00's KBNF: its rules, strings and regular expressions."""

import re
from dataclasses import replace

from llguidance import regex_to_lark

from sayso.sampling.bnf import Translation
from sayso.sampling.grammar import Grammar, lark

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {sign: sign for sign in "\\\"'"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_REPEATS = {"]": "?", "}": "*"}


def kbnf(source: str, param: str) -> Grammar:
    return replace(lark(_Kbnf(source, param).to_lark(), param=param), ends_early=True)


class _Kbnf(Translation):
    start = "start"
    tokens = re.compile(
        rf"""(?P<skip>\s+|\(\*.*?\*\))
          | (?P<rule>\w+)\s*(?:::)?=
          | (?P<other>\w+!|\#\w+|\(\*)
          | (?P<name>\w+)
          | (?P<text>{_STRING})
          | \#(?P<regex>{_STRING})
          | (?P<repeat>[*+?])
          | (?P<open>[(\[{{])
          | (?P<close>[)\]}}])
          | (?P<sign>[|;])""",
        re.VERBOSE | re.DOTALL | re.ASCII,
    )

    def __init__(self, source: str, param: str) -> None:
        self._awaited: list[str] = []
        super().__init__(source, param)

    def read(self, kind: str, value: str) -> None:
        match kind:
            case "rule":
                self.begin_rule(value, extends=True)
            case "name":
                self.add_name(value)
            case "text":
                self.add_text([rf"\x{{{ord(character):x}}}" for character in _unquote(value)])
            case "regex":
                pattern = regex_to_lark(_unquote(value).replace("\0", r"\x00"), "")
                self.add(f"/{pattern or '(?:)'}/")
            case "repeat":
                self.repeat(value)
            case "open":
                self._awaited.append(_CLOSERS[value])
                self.add_sign("(")
            case "close":
                if not self._awaited or self._awaited.pop() != value:
                    self.fail(f"{value} closes nothing")
                self.add_sign(")")
                if value in _REPEATS:
                    self.repeat(_REPEATS[value])
            case "sign" if value == ";":
                self.end_rule()
            case "sign":
                self.add_sign(value)
            case _ if value == "(*":
                self.fail("a comment is not closed")
            case _:
                self.fail(f"{value[:40]} is not supported, only rules, strings and regexes are")


def _unquote(string: str) -> str:
    """An escape that KBNF does not have keeps its backslash, which a regex may want."""

    def unescape(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPES.get(match[1], match[0])

    return _ESCAPE.sub(unescape, string[1:-1])
