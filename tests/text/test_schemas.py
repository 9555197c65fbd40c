"""What is enforced of a schema, what is relaxed, and what is said about it."""

import json

import pytest

from sayso import RequestError
from sayso.prompts.conversation import Tool, past_call
from sayso.prompts.formats.writing import write_calls
from sayso.sampling.constraint import Compiler
from sayso.sampling.grammar import json_schema, lark, regex
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.support.grammars import Judge
from tests.text.templates import Bytes, model_of, typed

JUDGE = Judge(Vocabulary(Bytes(), Conventions(ends=[257])))
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
styles = pytest.mark.parametrize(
    "name", ["Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "google-gemma-4-31B-it", "LFM2.5-8B-A1B"]
)


def holding(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def kind(name, **properties):
    return holding(["kind"], kind={"const": name}, **properties)


def matches(schema, value):
    return JUDGE.accepts(json_schema(schema), json.dumps(value, ensure_ascii=False))


def offered(name, parameters, strict=False):
    """The warnings, and a test of arguments."""
    model, tool = model_of(name), Tool(name="f", parameters=parameters, strict=strict, param="t[0]")
    turn = model.chat.build(model.conversation(tools=[tool], must_call=True))

    def allows(arguments):
        reply = model.reply(turn, write_calls(model.format.calls, [past_call("1", "f", arguments)]))
        return reply is not None and typed(reply[2]) == typed([("f", arguments)])

    return [w.message for w in turn.warnings if w.code == "schema_relaxed"], allows


UNENFORCEABLE = [
    ({"type": "string", "pattern": "^(?!x)[a-z]+$"}, "pattern at #/properties/a (look-around", "b"),
    ({"type": "array", "uniqueItems": True}, "uniqueItems at #/properties/a", [1]),
    ({"type": "integer", "not": {"const": 1}}, "not at #/properties/a", 2),
    ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf at #/properties/a", 1.5),
    ({"$ref": "other.json"}, "$ref at #/properties/a", "b"),
    ({"type": "text"}, "type at #/properties/a", "b"),
    ({"type": "integer", "minimum": 5, "maximum": 4}, "maximum at #/properties/a", 5),
    ({"type": "array", "items": {"if": STRING}}, "if at #/properties/a/items", ["b"]),
    ({"type": "string", "maxLength": "9"}, "maxLength at #/properties/a", "b"),
]


@styles
@pytest.mark.parametrize(("schema", "said", "value"), UNENFORCEABLE, ids=lambda x: str(x)[:20])
def test_a_schema_never_stops_a_tool_unless_it_is_strict(name, schema, said, value):
    parameters = holding(["a", "n"], a=schema, n=INTEGER)
    [warning], allows = offered(name, parameters)

    assert "tool f" in warning and said in warning
    assert allows({"a": value, "n": 1}) and not allows({"a": value, "n": "x"})
    for refuses in (
        lambda: offered(name, parameters, True),
        lambda: json_schema(parameters, "t[0]"),
    ):
        with pytest.raises(RequestError) as error:
            refuses()
        assert said in str(error.value) and error.value.param == "t[0]"


TREE = {"$defs": {"node": holding(kids={"type": "array", "items": {"$ref": "#/$defs/node"}})}}
ENFORCED = [
    (
        {"oneOf": [kind("x", n=INTEGER), kind("y")]},
        [{"kind": "x", "n": 1}],
        [{"kind": "y", "n": 1}],
    ),
    (
        {"oneOf": [holding("b", b=STRING), holding("c", c=STRING)]},
        [{"c": ""}],
        [{"b": "", "c": ""}],
    ),
    ({"oneOf": [INTEGER, {"enum": ["all"]}]}, [3, "all"], ["some"]),
    ({"type": "string", "format": "path"}, ["a/b"], []),
    ({"type": "string", "format": "date"}, ["2026-02-28"], ["2026-02-30", "today"]),
    ({"type": "string", "minLength": 2, "maxLength": 3}, ["ab", "語語語"], ["a", "abcd"]),
    ({"type": "string", "pattern": "b+"}, ["abc"], ["ac"]),
    ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [0.5], [0]),
    ({"type": "integer", "nullable": True}, [1, None], [True]),
    ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1, 2]], [[1], [1] * 4]),
    ({"type": "array", "items": [INTEGER, STRING], "additionalItems": False}, [[1, "b"]], [[1, 2]]),
    ({"allOf": [holding("b", b=INTEGER), holding(c=INTEGER)]}, [{"b": 1, "c": 2}], [{"c": 2}]),
    ({"$ref": "#/$defs/node"}, [{"kids": [{"kids": []}, {}]}], [{"kids": [1]}, {"x": 1}]),
    ({"type": "object"}, [{"any": [{"thing": None}]}], [[]]),
    (
        holding(b=INTEGER) | {"additionalProperties": STRING},
        [{"b": 1, "c": ""}],
        [{"b": ""}, {"c": 1}],
    ),
    ({}, [1, "b", [True], {"c": 1.5}], []),
]


@pytest.mark.parametrize(("schema", "good", "bad"), ENFORCED, ids=lambda x: str(x)[:20])
@styles
def test_what_is_enforced_in_every_format_and_for_a_response(name, schema, good, bad):
    parameters = holding("a", a=schema) | TREE
    warnings, allows = offered(name, parameters, strict=True)

    assert not warnings
    assert all(allows({"a": value}) and matches(parameters, {"a": value}) for value in good)
    assert not any(allows({"a": value}) or matches(parameters, {"a": value}) for value in bad)


@styles
def test_properties_come_in_any_order_at_any_depth(name):
    _, allows = offered(name, holding(a=INTEGER, b=holding(c=INTEGER, d=INTEGER)))

    assert allows({"b": {"d": 1, "c": 2}, "a": 3}) and allows({}) and allows({"b": {}})


@styles
def test_past_64_properties_they_keep_their_order(name):
    _, allows = offered(name, holding(["p50"], **{f"p{n}": INTEGER for n in range(70)}))

    assert allows({"p3": 1, "p50": 2, "p69": 3})
    assert not allows({"p3": 1}) and not allows({"p50": 2, "p3": 1})


@pytest.mark.parametrize("name", ["Qwen3-Coder"])
def test_a_large_schema_is_enforced_up_to_a_limit_and_relaxed_past_it(name):
    def wide(count, first=0):
        return holding(**{f"p{n}": {"enum": ["x", n]} for n in range(first, first + count)})

    warnings, allows = offered(name, wide(256))
    assert not warnings and allows({"p0": "x", "p255": 255}) and not allows({"p0": 1})
    [warning], allows = offered(name, wide(4000))
    assert "more than 256" in warning and allows({"p3999": "x"})
    [warning], allows = offered(name, holding(a={"allOf": [wide(200), wide(200, 200)]}))
    assert "tool f" in warning and allows({"a": {"p0": "x"}})
    _, allows = offered(name, holding(a={"enum": [f"v{n}" for n in range(3000)]}))
    assert allows({"a": "v2999"}) and not allows({"a": "v3000"})


@styles
def test_a_tool_that_lists_no_properties(name):
    assert offered(name, {"type": "object"})[1]({"any": 1})
    for no_arguments in (None, holding()):
        _, allows = offered(name, no_arguments)
        assert allows({}) and not allows({"any": 1})


@pytest.mark.parametrize(
    ("grammar", "said"),
    [
        (regex("ab(c"), "unclosed group, at character 3 of the regex ab(c"),
        (regex(r"\bword"), "word boundaries"),
        (lark('start: a\na: "x" b'), 'unknown name: "b", in line 2'),
        (regex(r"a[^\s\S]"), "The constraint cannot be enforced"),
    ],
)
def test_a_grammar_that_fails_says_why_and_where(grammar, said):
    with pytest.raises(RequestError) as error:
        Compiler(JUDGE.vocabulary, 258).compile(grammar)

    assert said in str(error.value) and "Bias" not in str(error.value)
