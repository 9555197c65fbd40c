"""The many spellings of "the reply must match this"."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import from_json

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.errors import RequestError
from sayso.sampling import grammar as grammars
from sayso.sampling.gbnf import gbnf, is_gbnf
from sayso.sampling.grammar import Grammar


def within_size(value: Any) -> Any:
    if len(value if isinstance(value, str) else json.dumps(value)) > limits.GRAMMAR_LENGTH:
        raise ValueError(f"it is longer than the limit of {limits.GRAMMAR_LENGTH} characters")
    return value


def _parsed(value: Any) -> Any:
    return from_json(value, allow_inf_nan=False) if isinstance(value, str) else value


Schema = Annotated[dict[str, Any], BeforeValidator(_parsed), AfterValidator(within_size)]
Source = Annotated[str, AfterValidator(within_size)]
Choices = Annotated[list[str], Field(min_length=1), AfterValidator(within_size)]

ANY_OBJECT = {"type": "object"}


class NamedSchema(Fields):
    inert = frozenset({"name", "description", "strict"})

    definition: Schema = Field(ANY_OBJECT, alias="schema")
    """The JSON schema. It is always enforced."""


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    """Free text, any JSON object, or JSON that fits a schema."""
    json_schema: NamedSchema | None = None
    """Holds the schema."""
    definition: Schema | None = Field(None, alias="schema")  # llama.cpp's place for it
    """llama.cpp's place for the schema."""

    def grammar(self, param: str) -> Grammar | None:
        schema = self.json_schema.definition if self.json_schema else self.definition
        if self.type == "json_schema" and schema is None:
            raise RequestError(f"{param}.json_schema is required.", f"{param}.json_schema")
        if self.type == "text":
            return None
        return grammars.json_schema(ANY_OBJECT if schema is None else schema, param)


class StructuredOutputs(Fields):
    unsupported = {
        "structural_tag": (),
        "whitespace_pattern": (),
        "disable_additional_properties": (False,),
    }
    inert = frozenset({"disable_fallback", "disable_any_whitespace"})

    definition: Schema | None = Field(None, alias="json")
    """A JSON schema that the reply fits."""
    json_object: bool = False
    """The reply is any JSON object."""
    regex: Source | None = None
    """A regular expression that the whole reply matches."""
    choice: Choices | None = None
    """Strings, of which the reply is exactly one."""
    grammar: Source | None = None
    """A GBNF or Lark grammar, of which the reply is a sentence."""


def only_one(*constraints: Grammar | None) -> Grammar | None:
    given = [grammar for grammar in constraints if grammar]
    if len(given) > 1:
        names = " and ".join(str(grammar.param) for grammar in given)
        raise RequestError(f"Give one constraint, not {names}.", given[-1].param)
    return given[0] if given else None


class ConstraintFields(Fields):
    unsupported = {"guided_whitespace_pattern": ()}
    inert = frozenset({"guided_decoding_backend"})

    response_format: ResponseFormat | None = None
    """Hold the reply to JSON."""
    structured_outputs: StructuredOutputs | None = None
    """Hold the reply to a schema, a regex, a list of choices or a grammar."""
    json_schema: Schema | None = None
    """Hold the reply to this JSON schema."""
    grammar: Source = ""
    """Hold the reply to this GBNF or Lark grammar."""
    guided_json: Schema | None = None
    """As `structured_outputs.json`."""
    guided_regex: Source | None = None
    """As `structured_outputs.regex`."""
    guided_choice: Choices | None = None
    """As `structured_outputs.choice`."""
    guided_grammar: Source = ""
    """As `structured_outputs.grammar`."""

    def constraint(self) -> Grammar | None:
        return only_one(*self._constraints())

    def _constraints(self) -> Iterator[Grammar]:
        if self.response_format and (grammar := self.response_format.grammar("response_format")):
            yield grammar
        vllm = self.structured_outputs or StructuredOutputs.read({})
        spellings: list[tuple[Any, str, Any]] = [
            (grammars.json_schema, "json_schema", self.json_schema),
            (grammars.json_schema, "guided_json", self.guided_json),
            (grammars.json_schema, "structured_outputs.json", vllm.definition),
            (
                grammars.json_schema,
                "structured_outputs.json_object",
                ANY_OBJECT if vllm.json_object else None,
            ),
            (grammars.regex, "guided_regex", self.guided_regex),
            (grammars.regex, "structured_outputs.regex", vllm.regex),
            (grammars.choice, "guided_choice", self.guided_choice),
            (grammars.choice, "structured_outputs.choice", vllm.choice),
            (_written_grammar, "grammar", self.grammar or None),
            (_written_grammar, "guided_grammar", self.guided_grammar or None),
            (_written_grammar, "structured_outputs.grammar", vllm.grammar),
        ]
        yield from (make(value, param) for make, param, value in spellings if value is not None)


def _written_grammar(source: str, param: str) -> Grammar:
    source = source.removeprefix("\ufeff")
    return gbnf(source, param) if is_gbnf(source) else grammars.lark(source, param=param)
