"""The server's own values, for the fields that a request leaves out."""

from collections.abc import Mapping
from typing import Any

from sayso.api.fields.base import Fields
from sayso.api.fields.constraints import ConstraintFields
from sayso.api.fields.options import Options
from sayso.errors import RequestError, SaysoError

# A request with any of these has its own idea of the reply's form.
_SHAPING = (*ConstraintFields.places, "bnf_schema", "grammar_string", "tools", "text", "format")
# llama-server's clients send this to ask for the server's limit.
_THE_SERVERS = ("max_tokens", -1)


def with_defaults(
    body: type[Fields], values: dict[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """They go in before the body is read, so that each dialect gives them its own meaning."""
    usable = {name: value for name, value in defaults.items() if name in body.places}
    if any(values.get(name) for name in _SHAPING):
        usable = {name: value for name, value in usable.items() if name not in _SHAPING}
    values = dict(values)
    for name, default in usable.items():
        spellings = {name, *(alias for alias, own in body.aliases.items() if own == name)}
        if all(values.get(s) is None or (name, values[s]) == _THE_SERVERS for s in spellings):
            values |= dict.fromkeys(spellings & values.keys()) | {name: default}
    return values


def read_default(field: str, value: Any, source: str) -> Any:
    """The value as a request would send it. A bad one must fail now, and not in every request."""
    if field not in Options.places:
        raise SaysoError(f"{source}: {field} is not a field that can have a default.")
    try:
        options = Options.read({field: value})
        options.constraints.constraint()
    except RequestError as error:
        raise SaysoError(f"{source}: {error}") from None
    group = Options.places[field]
    return getattr(getattr(options, group) if group else options, field)
