"""A tool, with the schema that its calls are held to."""

from typing import NamedTuple

from sayso.prompts.conversation import Tool
from sayso.sampling.schema import prepare
from sayso.sampling.variants import Schema, TooManyVariants, variants

MOST_LISTED = 256  # each adds to a chain of rules, which llguidance follows on its stack

_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}
ANY_ARGUMENTS = {"type": "object"}


class Offer(NamedTuple):
    tool: Tool
    schema: Schema
    relaxed: tuple[str, ...] = ()


def offer(tool: Tool) -> Offer:
    given = tool.schema
    if not given or (given.get("properties") == {} and not _says_more(given)):
        return Offer(tool, _NO_ARGUMENTS)
    schema, relaxed = prepare({**given, "type": "object"}, MOST_LISTED)
    schema = {**schema, "type": "object"}
    try:
        if not variants(schema, schema):
            return Offer(tool, ANY_ARGUMENTS, ("the schema at # (no object matches it)",))
    except TooManyVariants:
        return Offer(tool, ANY_ARGUMENTS, ("the schema at # (it has too many alternatives)",))
    return Offer(tool, schema, tuple(map(str, relaxed)))


def _says_more(schema: Schema) -> bool:
    keywords = ("required", "additionalProperties", "patternProperties", "minProperties")
    return any(schema.get(k, False) not in (False, []) for k in keywords) or bool(
        schema.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
    )
