"""What holds for the fields of every route."""

import pytest
from pydantic import ValidationError

from sayso.api.fields import Fields, Flat
from sayso.dialects.route import Route
from sayso.server.app import dialect_routes
from sayso.server.openapi import describe
from tests.support.serving import ok

ROUTES = [route for route in dialect_routes() if route.body]
BAD = [[None]]


def described(body):
    """Its schema, and the definitions to which that refers."""
    description = describe([Route("POST", "/", ROUTES[0].handler, body, error=str)])
    content = description["paths"]["/"]["post"]["requestBody"]["content"]
    return content["application/json"]["schema"], description["components"]["schemas"]


def with_bad_items(schema, schemas, count):
    """A value for each list and map that the schema has, at any depth."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    for option in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from with_bad_items(option, schemas, count)
    if schema.get("type") == "array":
        yield [BAD] * count
        yield from ([item] for item in with_bad_items(schema.get("items", {}), schemas, count))
    elif fields := schema.get("properties"):
        kind = fields.get("type", {})
        tag = {"type": kind.get("const") or kind.get("enum", [None])[0]}
        for name, field in fields.items():
            yield from (tag | {name: value} for value in with_bad_items(field, schemas, count))
    elif schema.get("type") == "object":
        yield dict.fromkeys(map(str, range(count)), BAD)


def count_errors(body, values):
    try:
        body.model_validate(values)
    except ValidationError as error:
        return error.error_count()
    return 0


def test_every_list_and_map_stops_at_its_first_bad_item():
    refused = 0
    for body in dict.fromkeys(route.body for route in ROUTES):
        schema, schemas = described(body)
        few, many = (with_bad_items(schema, schemas, count) for count in (2, 20))
        for short, long in zip(few, many, strict=True):
            assert count_errors(body, short) == count_errors(body, long), (body, short)
            refused += count_errors(body, long) > count_errors(body, {})

    assert refused > 200


@pytest.mark.parametrize("name", ["options", "sampling", "text"])
def test_the_name_of_a_group_is_not_a_field(quick_http, name):
    body = {"prompt": "a", "max_tokens": 2, name: {"max_tokens": -1}}
    [warning] = ok(quick_http.post("/v1/completions", json=body))["sayso"]["warnings"]

    assert warning["message"].startswith(f"{name} is not known")


def test_a_field_keeps_its_description_where_a_dialect_redefines_it():
    class Shared(Fields):
        heat: float = 1
        """How hot."""

    class Own(Shared):
        aliases = {"temp": "heat"}  # noqa: RUF012
        heat: float = 0.5

    class Body(Fields):
        group: Flat[Own]

    _, schemas = described(Body)

    assert list(schemas) == ["Body"]
    heat = schemas["Body"]["properties"]["heat"]
    assert (heat["default"], heat["description"]) == (0.5, "How hot. Also spelled `temp`.")
