"""A Lark grammar's texts as JSON strings, for a custom tool whose input a model writes as one.

Each character that the grammar can match is replaced by its escaped form. llguidance's lexer never
goes back, and would take the backslash of a `\\n` as part of a lexeme that can go on with `\\"`. So
every rule that is not recursive becomes a part of one lexeme.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from pydantic_core import SchemaError, SchemaValidator, core_schema

from sayso.errors import RequestError
from sayso.sampling.grammar import Grammar, lark, literal

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_LARK = re.compile(
    rf"""(?P<skip>[ \t\r]+|(?://|\#)[^\n]*|->[ \t]*\w+)
    |%import[ \t]+common(?P<imported>[^\n/\#]*)
    |(?P<head>[?!]?(?P<defined>[A-Za-z_][\w-]*+)(?:\.\d+)?[ \t]*:)
    |(?P<range>(?P<low>{_STRING})\s*\.\.\s*(?P<high>{_STRING}))
    |(?P<string>(?P<text>{_STRING})(?P<any_case>i\b)?)
    |(?P<regex>/(?P<pattern>(?:[^/\\]|\\.)++)/(?P<flags>[imsu]*))
    |(?P<name>[A-Za-z_][\w-]*)
    |(?P<sign>%ignore|\{{[\d, ]+\}}|~[ ]*\d+(?:[ ]*\.\.[ ]*\d+)?|[()\[\]|?*+&\n])""",
    re.VERBOSE,
)
_REGEX = re.compile(
    r"""(?P<group>\((?:\?P?<\w+>|\?(?P<on>[a-zA-Z]*)(?:-(?P<off>[a-zA-Z]*))?(?P<scope>[:)]))?)
    |(?P<sign>[)|?*+^$]|\{[\d, ]+\}|\\[AzbB])
    |\[\^?\]?(?:\\.|\[\^?\]?(?:\\.|[^\]\[\\])*+\]|[^\]\\])*+\]
    |\\(?:[xuUpP]\{[^}]*\}|x\w{2}|u\w{4}|U\w{8}|[pP]\w|.)
    |.""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPED = ['"', "\\", *map(chr, range(32))]
# Those of Lark's common terminals that can match a character with an escape.
_COMMON = {
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "ESCAPED_STRING": r'"([^"\\]|\\.)*"',
    "SH_COMMENT": r"#[^\n]*",
    "SQL_COMMENT": r"--[^\n]*",
    "CPP_COMMENT": r"\/\/[^\n]*",
    "C_COMMENT": r"\/\*[^*]*\*+([^\/*][^*]*\*+)*\/",
}
_NAME = re.compile("\0([^\0]*)\0")  # how a name stands in a rule, until its kind is known
_Translate = Callable[[re.Match[str]], str]


def quoted(grammar: Grammar) -> Grammar:
    """The quotes are included."""
    rules, directives = _read(grammar, _lark_token)
    # What is ignored comes between lexemes, so those must then stay as they are.
    ignores = any(line.startswith("%ignore") for line in directives)
    merged = set() if ignores else _without_recursion(rules)
    names = {name: f"RULE_{number}" for number, name in enumerate(rules) if name in merged}
    lines = [f"\0{name}\0: {body}" for name, body in rules.items()] + directives
    lines += ["start: \0start\0"] * ("start" in names)
    source = _NAME.sub(lambda name: names.get(name[1], name[1]), "\n".join(lines))
    inside, quote = lark(source, param=grammar.param), literal('"')
    return lark(f"start: {quote} {inside.reference} {quote}", inside)


def as_lexeme(grammar: Grammar, name: str) -> list[str] | None:
    """Lines of Lark that make the grammar, unquoted, the lexeme `name`. None if it cannot be."""

    def unchanged(token: re.Match[str]) -> str:
        if token.lastgroup == "imported":
            imported = _imported(token["imported"])
            return "\n".join(f"%import common.{own} -> \0{alias}\0" for own, alias in imported)
        return token[0] if token.lastgroup in ("range", "string", "regex") else _lark_token(token)

    try:
        rules, directives = _read(grammar, unchanged)
    except RequestError:
        return None
    if rules.keys() - _without_recursion(rules) or any("%ignore" in d for d in directives):
        return None
    names = {"start": name}
    lines = [f"\0{rule}\0: {body}" for rule, body in rules.items()] + directives
    return [
        _NAME.sub(lambda old: names.setdefault(old[1], f"{name}_{len(names)}"), line)
        for line in lines
    ]


def _read(grammar: Grammar, translate: _Translate) -> tuple[dict[str, str], list[str]]:
    """Its rules by name, and its directives."""
    rules: dict[str, str] = {}
    directives: list[str] = []
    joined = re.sub(
        r"\n\s*+(\|)?", lambda gap: gap[1] or "\n", "".join(_translated(grammar, translate))
    )
    for line in joined.strip().split("\n"):
        if line.startswith("\1"):
            name, _, body = line[1:].partition(":")
            rules[name] = body
        elif line:
            directives.append(line)
    if "start" not in rules:
        raise RequestError("The grammar has no rule named start.", grammar.param)
    return rules, directives


def _without_recursion(rules: dict[str, str]) -> set[str]:
    order = TopologicalSorter({name: _NAME.findall(body) for name, body in rules.items()})
    with suppress(CycleError):  # it still gives the rules that lead to no cycle
        order.prepare()
    found: set[str] = set()
    while ready := order.get_ready():
        found.update(ready)
        order.done(*ready)
    return found


def _translated(grammar: Grammar, translate: _Translate) -> Iterator[str]:
    """A definition begins with \\1."""
    source, position = grammar.source.removeprefix("\ufeff"), 0
    while position < len(source):
        try:
            if not (token := _LARK.match(source, position)):
                raise ValueError
            yield translate(token)
        except (ValueError, SchemaError):
            line = source.count("\n", 0, position) + 1
            raise RequestError(
                f"{source[position : position + 20]!r} in line {line} of the grammar is an error, "
                "or cannot be enforced inside a JSON string, where this model writes a tool's "
                "input.",
                grammar.param,
            ) from None
        position = token.end()


def _lark_token(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "imported":
            return "\n".join(_imports(token["imported"]))
        case "head":
            return f"\1{token['defined']}:"
        case "range":
            low, high = (_code(json.loads(token[end])) for end in ("low", "high"))
            return _regex(f"[{low}-{high}]", "")
        case "string" if token["any_case"]:
            return _regex("".join(map(_code, _text(token["text"]))), "i")
        case "string":
            return literal(_escape(_text(token["text"])))
        case "regex":
            return _regex(token["pattern"], token["flags"])
        case "name":
            return f"\0{token[0]}\0"
    return token[0] if token.lastgroup == "sign" else " "


def _imported(text: str) -> list[list[str]]:
    """Each name, with its alias."""
    names = re.findall(r"\w+", text)
    return [names] if "->" in text else [[name, name] for name in names]


def _imports(text: str) -> Iterator[str]:
    for name, alias in _imported(text):
        if name in _COMMON:
            yield f"\1{alias}: {_regex(_COMMON[name], '')}"
        else:
            yield f"%import common.{name} -> {alias}"


def _regex(pattern: str, flags: str) -> str:
    parts, scopes = [], [set(flags)]
    for token in _REGEX.finditer(pattern):
        if token[0] == "[":
            raise ValueError
        if token["group"]:
            now = (scopes[-1] | set(token["on"] or "")) - set(token["off"] or "")
            if "x" in now:
                raise ValueError
            scopes[len(scopes) - (token["scope"] == ")") :] = [now]
        elif token[0] == ")" and len(scopes) > 1:
            scopes.pop()
        is_character = not token["group"] and not token["sign"]
        parts.append(_character(token[0], "s" in scopes[-1]) if is_character else token[0])
    return f"/{''.join(parts) or '(?:)'}/{'i' * ('i' in flags)}"


@lru_cache(1024)
def _character(pattern: str, dot_matches_all: bool) -> str:
    """`pattern` matches one character."""
    if pattern == ".":
        pattern = r"[\s\S]" if dot_matches_all else r"[^\n]"
    elif len(pattern) == 1:
        pattern = _code(pattern)
    # pydantic's engine has the syntax of llguidance's, which Python's has not.
    matches = SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    escapes = [_escape(each).replace("\\", "\\\\") for each in _ESCAPED if matches(each)]
    if not escapes:
        return pattern
    return rf"""(?:[{pattern}&&[^"\\\x00-\x1F]]|(?-i:{"|".join(escapes)}))"""


def _text(string: str) -> str:
    """Lark also has Python's \\x."""
    as_json = re.sub(r"\\(.)", lambda m: {"x": r"\u00", "'": "'"}.get(m[1], m[0]), string)
    return str(json.loads(as_json, strict=False))


def _code(character: str) -> str:
    if len(character) != 1:
        raise ValueError
    return rf"\x{{{ord(character):X}}}"


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
