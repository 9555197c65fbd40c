"""The OpenAPI description as a page that needs no network."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader

from sayso.dialects.route import Json
from sayso.server.openapi import name_of, referred_to

_TITLES = {
    "openai": "OpenAI",
    "rerank": "Reranking",
    "anthropic": "Anthropic",
    "ollama": "Ollama",
    "kobold": "KoboldCpp",
    "llamacpp": "llama-server",
    "ai00": "ai00",
    "fastchat": "FastChat",
}
_UNBOUNDED = 2**31 - 1  # a bound so wide only keeps a number within its machine type


@dataclass
class _Entry:
    """One operation, at all of its paths."""

    method: str
    summary: str
    is_public: bool
    body: str | None
    example: Json | None
    paths: list[str] = field(default_factory=list, compare=False)


def as_page(description: Json, base_url: str, needs_key: bool) -> str:
    groups: dict[str, list[_Entry]] = {}
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            body, example = content and name_of(content["schema"]), (content or {}).get("example")
            is_public, [tag] = not operation["security"], operation["tags"]
            entry = _Entry(method.upper(), operation["summary"], is_public, body, example)
            entries = groups.setdefault(_TITLES.get(tag, tag.capitalize()), [])
            if entry not in entries:
                entries.append(entry)
            paths = entries[entries.index(entry)].paths
            paths.append(path)
            paths.sort(key=lambda path: not path.startswith("/v1/"))
    every = [entry for entries in groups.values() for entry in entries]
    schemas = description["components"]["schemas"]
    curl = partial(_as_curl, base_url=base_url, needs_key=needs_key)
    pages = Environment(loader=PackageLoader("sayso.server", "."), autoescape=True)
    pages.filters |= {"type_of": type_of, "default_of": default_of}
    return pages.get_template("api_page.html").render(
        groups=groups,
        schemas=schemas,
        objects=referred_to([schemas[entry.body] for entry in every if entry.body], schemas),
        curl=curl,
        first_example=next((curl(entry) for entry in every if entry.example), None),
    )


def _as_curl(entry: _Entry, base_url: str, needs_key: bool) -> str:
    is_implied = entry.method == ("GET" if entry.example is None else "POST")
    method = "" if is_implied else f"-X {entry.method} "
    lines = [f"curl {method}{shlex.quote(base_url + entry.paths[0])}"]
    if needs_key and not entry.is_public:
        lines.append('-H "Authorization: Bearer $SAYSO_API_KEY"')
    if entry.example is not None:
        lines.append("-H 'Content-Type: application/json'")
        lines.append(f"-d {shlex.quote(json.dumps(entry.example))}")
    return " \\\n  ".join(lines)


def default_of(schema: Json) -> str:
    """As JSON, unless it is empty."""
    default = schema.get("default")
    return "" if default in (None, "", [], {}) else json.dumps(default)


def type_of(schema: Any) -> Iterator[tuple[str, bool]]:
    """Words, and whether each is the name of another schema."""
    schema = schema if isinstance(schema, dict) else {}
    if "$ref" in schema:
        yield name_of(schema), True
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for number, option in enumerate(o for o in options if o.get("type") != "null"):
            yield " or " * (number > 0), False
            yield from type_of(option)
    elif values := schema.get("enum") or [schema[key] for key in ("const",) if key in schema]:
        yield " or ".join(map(json.dumps, values)), False
    elif schema.get("type") == "array":
        yield "[", False
        yield from type_of(schema.get("items"))
        yield "]" + (f", at most {most:,}" if (most := schema.get("maxItems")) else ""), False
    else:
        yield schema.get("type", "any") + _bounds(schema), False


def _bounds(schema: Json) -> str:
    if length := schema.get("maxLength"):
        return f" of up to {length:,} characters"
    low, high = (
        f"{schema[key]:,.10g}" if abs(schema.get(key, _UNBOUNDED)) < _UNBOUNDED else ""
        for key in ("minimum", "maximum")
    )
    return f" from {low}" * bool(low) + f" {'to' if low else 'up to'} {high}" * bool(high)
