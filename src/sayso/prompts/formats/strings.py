"""The strings that a schema allows, for formats that write them without JSON's quotes."""

from functools import lru_cache

from llguidance import LLMatcher, regex_to_lark

from sayso.sampling.grammar import ANY_TEXT
from sayso.sampling.variants import Schema

_DATE = (
    "[0-9]{4}-((0[13578]|1[02])-(0[1-9]|[12][0-9]|3[01])"
    "|(0[469]|11)-(0[1-9]|[12][0-9]|30)|02-(0[1-9]|[12][0-9]))"
)
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_GROUP = "[0-9a-fA-F]{1,4}"
_CLOCK = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)"
_DAYS = "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)"


def _groups(most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_DAYS}({_CLOCK})?|{_CLOCK}|[0-9]+W)",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "email": rf"[a-zA-Z0-9_%+'-]+(\.[a-zA-Z0-9_%+'-]+)*@{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": "|".join(
        [f"{_GROUP}(:{_GROUP}){{7}}", *(f"{_groups(n)}::{_groups(7 - n)}" for n in range(8))]
    ),
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "uri": r"[a-zA-Z][a-zA-Z0-9+.-]*:([a-zA-Z0-9._~:/?#@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*",
}


def allowed_strings(schema: Schema) -> str | None:
    """A regular expression in Lark's syntax, or None if the schema's `pattern` cannot be one."""
    parts = []
    if "minLength" in schema or "maxLength" in schema:
        least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
        parts.append(f"/(?s:.{{{least},{'' if most is None else int(most)}}})/")
    if "format" in schema:
        parts.append(f"/{regex_to_lark(_FORMATS[schema['format']], '')}/")
    if "pattern" in schema:
        if (matching := _matching(schema["pattern"])) is None:
            return None
        parts.append(matching)
    return f"({' & '.join(parts)})" if parts else ANY_TEXT


@lru_cache(maxsize=1024)
def _matching(pattern: str) -> str | None:
    """A schema's pattern may match anywhere in the string, unless it is anchored."""
    ends_anchored = pattern.endswith("$") and not pattern.endswith(r"\$")
    before = "" if pattern.startswith("^") else ANY_TEXT
    after = "" if ends_anchored else ANY_TEXT
    body = f"({before} /{regex_to_lark(pattern, 'dw') or '(?:)'}/ {after})"
    return None if LLMatcher.validate_grammar(f"start: BODY\nBODY: {body}") else body
