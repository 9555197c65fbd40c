"""The routes described as OpenAPI, and as a page that needs no network."""

import inspect
import json
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core.core_schema import ModelSchema

from sayso.api.fields import Fields
from sayso.dialects.route import Json, Route

_COMPONENTS = "#/components/schemas/"
_RESPONSES = {
    "200": {"description": "The reply, or a stream of it."},
    "4XX": {"description": "A refusal that names its cause, in the dialect's shape."},
    "5XX": {"description": "The engine has failed or stopped."},
}


class _WithTables(GenerateJsonSchema):
    """Shows fields as they are on the wire: groups laid flat, and what the tables say."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described, shape = super().model_schema(schema), schema["cls"]
        if not issubclass(shape, Fields):
            return described
        fields: Json = {}
        required = described.pop("required", [])
        for name, field in described["properties"].items():
            if name in shape.groups:
                group = self.resolve_ref_schema(field)
                fields |= group["properties"]
                required += group.get("required", [])
            else:
                fields[name] = field
        for name in [*shape.unsupported, *shape.inert]:
            fields.pop(name, None)
        for name in fields:
            others = [alias for alias, own in shape.aliases.items() if own == name != alias]
            sentences = [
                shape.description_of(name),
                others and f"Also spelled {', '.join(others)}.",
            ]
            if words := " ".join(sentence for sentence in sentences if sentence):
                fields[name] = fields[name] | {"description": words}
        required = [name for name in required if name in fields]
        return described | {"properties": fields} | ({"required": required} if required else {})


def _referred_to(roots: Any, definitions: Json) -> Json:
    """A group that was laid flat has no need of a definition."""
    found: Json = {}
    waiting = [roots]
    while waiting:
        for name in re.findall(f'"{_COMPONENTS}([^"]+)"', json.dumps(waiting.pop())):
            if name not in found:
                found[name] = definitions[name]
                waiting.append(found[name])
    return dict(sorted(found.items()))


def describe(routes: Sequence[Route]) -> Json:
    shapes = dict.fromkeys(route.body for route in routes if route.body)
    references, definitions = models_json_schema(
        [(shape, "validation") for shape in shapes],
        ref_template=_COMPONENTS + "{model}",
        schema_generator=_WithTables,
    )
    paths: dict[str, Json] = {}
    for route in routes:
        path = route.path.replace(":path}", "}")
        operation = {
            "summary": (inspect.getdoc(route.handler) or "").partition("\n")[0],
            "tags": [route.handler.__module__.split(".")[2]],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in re.findall(r"{(\w+)}", path)
            ],
            "responses": _RESPONSES,
            "security": [] if route.is_public else [{}, {"key": []}],
        }
        if route.body and route.method != "GET":
            content = {"application/json": {"schema": references[route.body, "validation"]}}
            operation["requestBody"] = {"content": content}
        if not route.chosen_by:
            paths.setdefault(path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "sayso", "version": version("sayso")},
        "paths": paths,
        "components": {
            "schemas": _referred_to(list(references.values()), definitions["$defs"]),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def as_page(description: Json) -> str:
    pages = Environment(loader=PackageLoader("sayso.server", "."), autoescape=True)
    pages.filters |= {"type_of": _type_of, "dump": json.dumps}
    groups: dict[str, list[Json]] = {}
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            body = content and _name(content["schema"])
            entry = operation | {"path": path, "method": method.upper(), "body": body}
            groups.setdefault(operation["tags"][0], []).append(entry)
    schemas = description["components"]["schemas"]
    return pages.get_template("openapi.html").render(groups=groups, schemas=schemas)


def _name(reference: Json) -> str:
    return str(reference["$ref"]).removeprefix(_COMPONENTS)


def _type_of(schema: Any) -> Iterator[tuple[str, bool]]:
    """Words, and whether each is the name of another schema."""
    schema = schema if isinstance(schema, dict) else {}
    if "$ref" in schema:
        yield _name(schema), True
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for number, option in enumerate(o for o in options if o.get("type") != "null"):
            yield " or " * (number > 0), False
            yield from _type_of(option)
    elif values := schema.get("enum") or [schema[key] for key in ("const",) if key in schema]:
        yield " or ".join(map(json.dumps, values)), False
    elif schema.get("type") == "array":
        yield "[", False
        yield from _type_of(schema.get("items"))
        yield "]", False
    else:
        signs = {"minimum": "≥", "maximum": "≤"}
        bounds = [f" {sign} {schema[key]:g}" for key, sign in signs.items() if key in schema]
        yield schema.get("type", "any") + ",".join(bounds), False
