"""The routes described as OpenAPI."""

import inspect
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core.core_schema import ModelSchema

from sayso.api.fields import Fields
from sayso.dialects.route import Json, Route
from sayso.server.examples import EXAMPLES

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
        for name, field in fields.items():
            others = [f"`{alias}`" for alias, own in shape.aliases.items() if own == name != alias]
            sentences = [
                shape.description_of(name) or ("const" in field and f"Always `{field['const']}`."),
                others and f"Also spelled {', '.join(others)}.",
            ]
            if words := " ".join(sentence for sentence in sentences if sentence):
                fields[name] = field | {"description": words}
        required = [name for name in required if name in fields]
        tables = {"x-inert": sorted(shape.inert), "x-unsupported": sorted(shape.unsupported)}
        return (
            described
            | tables
            | {"properties": fields}
            | ({"required": required} if required else {})
        )


def referred_to(roots: Any, definitions: Json) -> Json:
    """Directly or not. A group that was laid flat is not among them."""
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
    usual = [route for route in routes if not route.chosen_by]
    examples = {(r.handler, r.body): EXAMPLES[r.path] for r in usual if r.path in EXAMPLES}
    paths: dict[str, Json] = {}
    for route in usual:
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
            content = {"schema": references[route.body, "validation"]}
            if (example := examples.get((route.handler, route.body))) is not None:
                content["example"] = example
            operation["requestBody"] = {"content": {"application/json": content}}
        paths.setdefault(path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "sayso", "version": version("sayso")},
        "paths": paths,
        "components": {
            "schemas": referred_to(list(references.values()), definitions["$defs"]),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def name_of(reference: Json) -> str:
    return str(reference["$ref"]).removeprefix(_COMPONENTS)
