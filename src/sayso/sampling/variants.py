"""A prepared schema as a flat list of alternatives, each of one type."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

Schema = Mapping[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")
_MOST_VARIANTS = 1024
_PYTHON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


class TooManyVariants(Exception):
    pass


def type_of(value: Any) -> str:
    return "null" if value is None else _PYTHON_TYPES.get(type(value), "object")


def variants(schema: Schema | bool, root: Schema) -> list[Schema]:
    """One whose parts could not be merged exactly keeps the keyword `allOf`, as a sign."""
    flat = list(islice(_flatten(schema, root, frozenset()), _MOST_VARIANTS + 1))
    if len(flat) > _MOST_VARIANTS:
        raise TooManyVariants
    return [variant for schema in flat if schema is not None for variant in _by_type(schema)]


def _flatten(schema: Schema | bool, root: Schema, seen: frozenset[str]) -> Iterator[Schema | None]:
    """A dead end gives None, so that it counts towards the limit."""
    if isinstance(schema, bool):
        yield {} if schema else None
        return
    keyword = next((k for k in ("$ref", "allOf", "anyOf") if schema.get(k)), None)
    if keyword is None:
        yield schema
        return
    value, rest = schema[keyword], {k: v for k, v in schema.items() if k != keyword}
    if keyword == "$ref":
        parts = [value not in seen and root["$defs"][value.rpartition("/")[2]]]
        seen |= {value}
    elif keyword == "allOf":
        parts, rest = value[:1], rest | ({"allOf": value[1:]} if value[1:] else {})
    else:
        parts = value
    for part in parts:
        for one in _flatten(part, root, seen):
            for other in _flatten(rest, root, seen):
                yield None if one is None or other is None else _merge(one, other)


def _merge(one: Schema, other: Schema) -> Schema | None:
    merged = {**one, **other}
    for key in one.keys() & other.keys():
        a, b = one[key], other[key]
        if key == "properties":
            merged[key] = a | b | {name: {"allOf": [a[name], b[name]]} for name in a if name in b}
        elif key == "required":
            merged[key] = [*dict.fromkeys([*a, *b])]
        elif key == "type":
            both = [t for t in _types(one) if _admits(other, t)]
            merged[key] = [*dict.fromkeys(both + [t for t in _types(other) if _admits(one, t)])]
        elif a != b:
            merged["allOf"] = []
    for closed, rest in ((one, other), (other, one)):
        unknown = rest.get("properties", {}).keys() - closed.get("properties", {}).keys()
        if unknown and closed.get("additionalProperties", True) is not True:
            merged["allOf"] = []
    return merged


def _types(schema: Schema) -> list[str]:
    types = schema.get("type", TYPES)
    return [types] if isinstance(types, str) else list(types)


def _admits(schema: Schema, type: str) -> bool:
    return type in _types(schema) or (type == "integer" and "number" in _types(schema))


def _by_type(schema: Schema) -> list[Schema]:
    rest = {key: value for key, value in schema.items() if key not in ("const", "enum", "$defs")}
    if "const" not in schema and "enum" not in schema:
        return [rest | {"type": type} for type in _types(schema)]
    values: dict[str, list[Any]] = {}
    for value in [schema["const"]] if "const" in schema else schema["enum"]:
        values.setdefault(type_of(value), []).append(value)
    return [rest | {"type": t, "enum": enum} for t, enum in values.items() if _admits(schema, t)]


def member_schema(variant: Schema, key: str) -> Any:
    return variant.get("properties", {}).get(key, variant.get("additionalProperties", True))
