"""Writes docs/fields.md from the fields' descriptions: `make docs`."""

from pathlib import Path

from sayso.server.api_page import default_of, type_of
from sayso.server.app import dialect_routes
from sayso.server.openapi import describe, name_of

PAGE = Path(__file__).parents[2] / "docs/fields.md"
ROUTES = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "Responses": "/v1/responses",
    "embeddings": "/v1/embeddings",
}
SETS = {tuple(ROUTES): "all", tuple(ROUTES)[:3]: "generation"}
HEAD = """# Fields

<!-- `make docs` writes this page from the descriptions in the source. -->

These are the fields that [OpenAI's routes](openai.md) apply. *Generation* means chat, completions
and Responses. A running server's page at `/docs` has the same for every route of every dialect,
with examples and the objects inside these fields. A server can have
[other defaults](sampling.md#defaults).
"""
COLUMNS = "| Field | Routes | Meaning | Values | Default |\n|---|---|---|---|---|"


def body_of(description, path):
    content = description["paths"][path]["post"]["requestBody"]["content"]["application/json"]
    return description["components"]["schemas"][name_of(content["schema"])]


def _with_parts(body, schemas):
    """The fields, and after one that is an object, those in it."""
    for name, field in body["properties"].items():
        yield name, field
        words = [each for each in type_of(field) if each[0]]
        if len(words) == 1 and words[0][1]:
            for inner, part in schemas[words[0][0]]["properties"].items():
                yield f"{name}.{inner}", part


def _routes(names):
    return SETS.get(tuple(names)) or ", ".join(names)


def _row(name, meaning, by_route):
    words = type_of(next(iter(by_route.values())))
    kinds = "".join("object" if is_name else word for word, is_name in words)
    while "object or object" in kinds:
        kinds = kinds.replace("object or object", "object")
    defaults = {}
    for route, field in by_route.items():
        defaults.setdefault(default_of(field), []).append(route)
    default = "; ".join(
        f"`{value}`" + f" in {_routes(routes)}" * (len(defaults) > 1)
        for value, routes in defaults.items()
        if value and not value.startswith("{")
    )
    return f"| `{name}` | {_routes(by_route)} | {meaning} | {kinds} | {default} |"


def text(description):
    rows = {}
    for route, path in ROUTES.items():
        schemas = description["components"]["schemas"]
        for name, field in _with_parts(body_of(description, path), schemas):
            rows.setdefault((name, field.get("description", "")), {})[route] = field
    return "\n".join([HEAD, COLUMNS, *(_row(*key, rows[key]) for key in sorted(rows)), ""])


if __name__ == "__main__":
    PAGE.write_text(text(describe(dialect_routes())), "utf-8")
