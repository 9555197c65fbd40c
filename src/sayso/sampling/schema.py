"""Making a JSON Schema one that can be enforced, with an account of what had to go."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Any, NamedTuple
from urllib.parse import unquote

from sayso.sampling.failures import why_invalid
from sayso.sampling.variants import Schema, TooManyVariants, member_schema, variants

FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
)
_ONE = {"items", "additionalProperties", "additionalItems"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties"}
_LIMITS = {
    *("type", "const", "enum", "required", "format", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
}
# Any keyword that is in none of these sets is an annotation.
_UNENFORCEABLE = {
    *("not", "if", "uniqueItems", "contains", "propertyNames", "unevaluatedItems"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
}
# Each with the keyword about all that it does not list.
_LISTINGS = {"properties": "additionalProperties", "prefixItems": "items", "required": None}
_COMBINES = {"allOf", "anyOf", "oneOf", "$ref"}
_SAYS_IF_OPEN = {"additionalProperties", "patternProperties", "unevaluatedProperties"}


class Relaxed(NamedTuple):
    keyword: str
    place: str  # a JSON pointer
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.keyword} at {self.place}" + f" ({self.reason})" * bool(self.reason)


class Prepared(NamedTuple):
    """Has no annotations or `oneOf`, and refers only to its own `$defs`."""

    schema: Schema
    relaxed: tuple[Relaxed, ...]


def prepare(schema: Schema, most_listed: int | None = None) -> Prepared:
    """`most_listed` limits the length of `properties`, `required` and `prefixItems`."""
    return _prepare(json.dumps(schema), most_listed)


def most_optional(schema: Any) -> int:
    """The number of optional properties of the object that has most."""
    return max(map(_count_optional, _objects(schema)), default=0)


def _count_optional(schema: dict[str, Any]) -> int:
    listed, required = schema.get("properties"), schema.get("required", [])
    return len(listed.keys() - required) if isinstance(listed, dict) and _are_names(required) else 0


@lru_cache(maxsize=256)  # an agent sends the same tools with every turn
def _prepare(source: str, most_listed: int | None) -> Prepared:
    schema = json.loads(source)
    try:
        for is_careful in (False, True):
            prepared = _Preparation(schema, most_listed, is_careful).run()
            if not (reason := _failure(prepared.schema)):
                return prepared
    except RecursionError:
        reason = "it nests too deeply"
    return Prepared({}, (Relaxed("the schema", "#", reason),))


def _failure(schema: Schema) -> str:
    return why_invalid(json.dumps({"grammars": [{"json_schema": schema}]}))


class _Preparation:
    def __init__(self, root: Schema, most_listed: int | None, is_careful: bool) -> None:
        """Being careful is trying each part on the compiler, which few schemas need."""
        self._root = root
        self._most_listed = most_listed
        self._is_careful = is_careful
        self._names: dict[tuple[str, bool], str] = {}
        self._definitions: dict[str, Any] = {}
        self._one_ofs: list[tuple[str, Schema, list[Any]]] = []
        self._relaxed: list[Relaxed] = []

    def run(self) -> Prepared:
        schema = self._visit(self._root, "#", may_close=True)
        if self._definitions:
            schema["$defs"] = self._definitions
        for place, rest, branches in self._one_ofs:
            if not _are_disjoint([{"allOf": [rest, branch]} for branch in branches], schema):
                self._relaxed.append(Relaxed("oneOf", place, "a value can match two branches"))
        return Prepared(schema, tuple(dict.fromkeys(self._relaxed)))

    def _visit(self, schema: Any, place: str, may_close: bool) -> Any:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            self._relaxed.append(Relaxed("the value", place, "it is not a schema"))
            return True
        schema = self._shortened(_modernized(schema), place)
        # An object that is described in several parts must not be closed by one of them.
        combined = sum(len(schema[k]) if k == "allOf" and isinstance(schema[k], list) else 1
                       for k in schema.keys() & {*_COMBINES, "properties"})  # fmt: skip
        kept = {}
        for keyword, value in schema.items():
            inner = may_close and combined == 1 if keyword in _COMBINES else True
            if (visited := self._keyword(keyword, value, place, inner)) is not NotImplemented:
                kept[keyword] = visited
        if self._is_careful:
            kept = self._compilable(kept, place)
        if "oneOf" in kept:
            branches = kept.pop("oneOf")
            self._one_ofs.append((place, dict(kept), branches))
            if "anyOf" in kept:
                kept["allOf"] = [*kept.get("allOf", ()), {"anyOf": branches}]
            kept.setdefault("anyOf", branches)
        says_if_open = schema.keys() & _SAYS_IF_OPEN
        if may_close and combined == 1 and kept.get("properties") and not says_if_open:
            # Small models invent properties for as long as they may.
            unlisted = [name for name in kept.get("required", ()) if name not in kept["properties"]]
            kept["properties"] |= dict.fromkeys(unlisted, True)
            kept["additionalProperties"] = False
        return kept

    def _shortened(self, schema: dict[str, Any], place: str) -> dict[str, Any]:
        most = self._most_listed
        for keyword, rest in _LISTINGS.items():
            if (
                most
                and isinstance(listed := schema.get(keyword), dict | list)
                and len(listed) > most
            ):
                self._relaxed.append(Relaxed(keyword, place, f"it lists more than {most}"))
                schema = {key: value for key, value in schema.items() if key not in (keyword, rest)}
        return schema

    def _keyword(self, keyword: str, value: Any, place: str, may_close: bool) -> Any:
        """NotImplemented if it is left out."""
        inside, reason = f"{place}/{keyword}", ""
        if keyword in _ONE:
            return self._visit(value, inside, may_close)
        if keyword in _LISTS and isinstance(value, list):
            return [self._visit(v, f"{inside}/{at}", may_close) for at, v in enumerate(value)]
        if keyword in _MAPS and isinstance(value, dict):
            return {name: self._visit(v, f"{inside}/{name}", True) for name, v in value.items()}
        if keyword == "$ref":
            if name := self._define(str(value), may_close):
                return f"#/$defs/{name}"
            reason = "it points to nothing in this schema"
        elif keyword in _LISTS | _MAPS or (keyword == "required" and not _are_names(value)):
            reason = "its value is of the wrong type"
        elif keyword in _LIMITS:
            return NotImplemented if keyword == "format" and str(value) not in FORMATS else value
        elif keyword not in _UNENFORCEABLE and keyword != "unevaluatedProperties":
            return NotImplemented
        self._relaxed.append(Relaxed(keyword, place, reason))
        return NotImplemented

    def _define(self, reference: str, may_close: bool) -> str | None:
        if (key := (reference, may_close)) not in self._names:
            if (target := self._resolve(reference)) is None:
                return None
            name = self._names[key] = f"d{len(self._names)}"
            self._definitions[name] = self._visit(target, reference, may_close)
        return self._names[key]

    def _resolve(self, reference: str) -> Any:
        if reference in self._anchors:
            return self._anchors[reference]
        base, _, pointer = reference.partition("#")
        target = self._anchors.get(base) if base else self._root
        if pointer and not pointer.startswith("/"):
            return None
        for step in pointer.split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, Mapping) else None
        return target

    @cached_property
    def _anchors(self) -> dict[str, Any]:
        return {
            prefix + name.removesuffix("#"): node
            for node in _objects(self._root)
            for keyword, prefix in (("$anchor", "#"), ("$id", ""), ("id", ""))
            if isinstance(name := node.get(keyword), str)
        }

    def _compilable(self, schema: dict[str, Any], place: str) -> dict[str, Any]:
        """Without the keywords that the compiler refuses, alone or beside the earlier ones."""
        if not _failure(_shell(schema)):
            return schema
        kept: dict[str, Any] = {}
        for keyword in sorted(schema, key=lambda keyword: keyword != "type"):
            if reason := _failure(_shell(kept | {keyword: schema[keyword]})):
                self._relaxed.append(Relaxed(keyword, place, reason))
            else:
                kept[keyword] = schema[keyword]
        return kept


def _shell(schema: Schema) -> Schema:
    """Without its subschemas, which have been tried already."""
    return {
        keyword: dict.fromkeys(value, True) if keyword in _MAPS else value
        for keyword, value in schema.items()
        if keyword in _LIMITS | _MAPS
    }


def _modernized(schema: dict[str, Any]) -> dict[str, Any]:
    """In place of the spellings of older drafts and OpenAPI, and without what says nothing."""
    schema = dict(schema)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    rest = schema.pop("additionalItems", True)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], rest
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    if "unevaluatedProperties" in schema and not schema.keys() & _COMBINES:
        schema.setdefault("additionalProperties", schema.pop("unevaluatedProperties"))
    idle = {"uniqueItems": False, "propertyNames": {"type": "string"}}
    return {
        keyword: value
        for keyword, value in schema.items()
        if value != idle.get(keyword) or keyword == "const"
        if not (keyword == "required" and isinstance(value, bool))
    }


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects(item)


def _are_disjoint(branches: list[Schema], root: Schema) -> bool:
    try:
        flat = [variants(branch, root) for branch in branches]
        if sum(map(len, flat)) > 512:  # every pair is compared
            return False
        return all(_avoid(written, other, root, 2) for written, other in permutations(flat, 2))
    except (TooManyVariants, TypeError, AttributeError):  # the compiler will name what is wrong
        return False


def _avoid(written: list[Schema], others: list[Schema], root: Schema, depth: int) -> bool:
    """Whether it is certain that no value that is written for the first matches the second."""
    return all(_avoids(one, other, root, depth) for one in written for other in others)


def _avoids(one: Schema, other: Schema, root: Schema, depth: int) -> bool:
    types = {one["type"], other["type"]}
    if len(types) == 2 and types != {"integer", "number"}:
        return True
    if "enum" in one and "enum" in other:
        return not any(value in other["enum"] for value in one["enum"])
    low, high = {"string": ("minLength", "maxLength"), "array": ("minItems", "maxItems")}.get(
        one["type"], ("minimum", "maximum")
    )
    if any(high in a and low in b and a[high] < b[low] for a, b in ((one, other), (other, one))):
        return True
    if one["type"] != "object" or depth == 0 or "patternProperties" in {*one, *other}:
        return False
    if any(member_schema(one, key) is False for key in other.get("required", ())):
        return True

    def member(schema: Schema, key: str) -> list[Schema]:
        return variants(member_schema(schema, key), root)

    return any(
        _avoid(member(one, key), member(other, key), root, depth - 1)
        for key in {*one.get("required", ()), *other.get("required", ())}
        if key in other.get("properties", ())
    )
