"""What a template writes, its grammar allows and its parser reads back, however it is split."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.prompts.conversation import Tool, past_call
from sayso.prompts.formats.description import lead, trigger
from sayso.prompts.formats.writing import write_calls
from sayso.sampling.grammar import json_schema, lark, regex
from tests.text.templates import IS_THOROUGH, NAMES, model_of, parse, typed

WITHOUT_CALLS = {
    "HuggingFaceTB-SmolLM3-3B",
    "google-gemma-2-2b-it",
    "llama-cpp-rwkv-world",
    "microsoft-Phi-3.5-mini-instruct",
}
templates = pytest.mark.parametrize("name", NAMES)
_ONE_OF_EACH_STYLE = r"Qwen3-0|Qwen3\.5|GLM|V3\.2|gemma-4|LFM|gpt-oss|Llama-3\.1-8B-I|Nemo-"
styles = pytest.mark.parametrize(
    "name", [name for name in NAMES if IS_THOROUGH or re.search(_ONE_OF_EACH_STYLE, name)]
)
vocabularies = pytest.mark.parametrize("has_controls", [True, False], ids=["tokens", "text"])


def of(type, **more):
    return {"type": type, **more}


POINT = of("object", properties={"x": of("number"), "label": of("string")}, required=["x"])
PROPERTIES = {
    "text": of("string"),
    "count": of("integer", minimum=-5),
    "flag": of("boolean"),
    "unit": {"enum": ["°C", "°F", "12"]},
    "code": of("string", pattern="^[A-Z]{2}$"),
    "note": {"anyOf": [of("string"), of("null")]},
    "points": of("array", items={"$ref": "#/$defs/point"}, maxItems=2),
}
EDIT = Tool(
    name="edit",
    description="Edit.",
    parameters=of("object", properties=PROPERTIES, required=["text"]) | {"$defs": {"point": POINT}},
)
TOOLS = [EDIT, Tool(name="edit_all"), Tool(name="search", description="Search.")]

SOURCE = [
    *"\"'\\\n\t <>&{}[](),:=語🦊a",
    "\\n",
    "</div>",
    "<tool_call>",
    "<think>",
    "12",
    "true",
    "[1]",
]
texts = st.lists(st.sampled_from(SOURCE), max_size=6).map("".join)
points = st.fixed_dictionaries({"x": st.sampled_from([0, -1.5, 1e-7])}, optional={"label": texts})
arguments = st.fixed_dictionaries(
    {"text": texts},
    optional={
        "count": st.integers(-5, 1000),
        "flag": st.booleans(),
        "unit": st.sampled_from(PROPERTIES["unit"]["enum"]),
        "code": st.just("NO"),
        "note": st.sampled_from(["nul", "nullify", "7"]),
        "points": st.lists(points, max_size=2),
    },
).flatmap(lambda fields: st.permutations([*fields.items()]).map(dict))
calls = st.lists(
    st.tuples(st.just("edit"), arguments) | st.tuples(st.just("edit_all"), st.just({})),
    max_size=2,
)
AWKWARD = {
    "unit": "12",
    "points": [{"label": 'it\'s "x"\n', "x": -1.5}],
    "text": ' <a href="x">&amp;</a>\n\tprint("it\'s\\n", {1: [2]})\n',
    "flag": True,
    "count": 7,
}


def past(calls):
    return [past_call(f"call{at:05}", *call) for at, call in enumerate(calls)]


def by_hand(model, *calls):
    """Calls that no template would be given, after any reasoning that the prompt has opened."""
    start = model.written(content="Qz").partition("Qz")[0]
    close = model.format.thought.close
    return close * (close.strip() in start and opens_thought(model)) + write_calls(
        model.format.calls, past(calls)
    )


def opens_thought(model):
    return model.format.start_after(model.chat.text(model.conversation())) == "thinking"


def test_every_template_that_writes_calls_has_its_own_format():
    generic = {name for name in NAMES if model_of(name).format.is_generic}

    assert generic == WITHOUT_CALLS & {*NAMES}


@templates
@vocabularies
def test_calls_come_back_as_the_template_wrote_them(name, has_controls, examples):
    model = model_of(name, has_controls)
    turns = [
        model.chat.build(model.conversation(tools=TOOLS, must_call=must)) for must in (False, True)
    ]

    def round_trip(calls, size):
        calls = calls[: 1 if model.format.calls.between is None else None]
        text = model.written(TOOLS, tool_calls=past(calls))
        for turn in turns:
            shown, may_end = model.copy(turn, text)
            whole = parse(turn, [shown])
            assert may_end and whole[:2] == ("", "") and typed(whole[2]) == typed(calls), text
        assert parse(turn, [shown[at : at + size] for at in range(0, len(shown), size)]) == whole

    round_trip([("edit", AWKWARD), ("edit_all", {}), ("search", {})], 1)
    for generated, size in examples:
        round_trip(generated, size)


@pytest.fixture(scope="module")
def examples(request):
    """Drawn once for all templates, since drawing costs more than trying."""
    drawn = []

    @settings(max_examples=30 if IS_THOROUGH else 4)
    @given(arguments, calls, st.integers(1, 9))
    def draw(first, more, size):
        drawn.append(([("edit", first), *more], size))

    draw()
    return drawn


@templates
@vocabularies
def test_reasoning_and_content_come_before_calls(name, has_controls):
    model = model_of(name, has_controls)
    turn = model.chat.build(model.conversation(tools=TOOLS))
    message = {"reasoning_content": "Hm, 1 < 2.", "content": "Let me <b>see</b>."}
    text = model.written(TOOLS, **message, tool_calls=past([("search", {})]))
    reasoning, content, calls = model.reply(turn, text)

    assert reasoning == message["reasoning_content"] * ("Hm" in text)
    if trigger(model.format.calls.bridge + model.format.calls.heads[0]):
        assert (content.strip(), calls) == (message["content"], [("search", "{}")])
    else:  # a call that has no marker must be all of the answer
        assert content.startswith(message["content"]) and not calls


@templates
@pytest.mark.parametrize("tools", [(), TOOLS], ids=["alone", "beside tools"])
def test_an_answer_has_its_reasoning_apart_and_no_markup(name, tools):
    model = model_of(name)
    turn = model.chat.build(model.conversation(tools=tools))
    text = model.written(tools, content="It is 1 < 2.", reasoning_content="Hm.")
    shown, may_end = model.copy(turn, text)
    reasoning, content, calls = parse(turn, shown)

    assert may_end and (reasoning, content.strip(), calls) == (
        "Hm." * ("Hm" in text),
        "It is 1 < 2.",
        [],
    )


@styles
@vocabularies
def test_calls_are_held_to_the_tools_and_their_schemas(name, has_controls):
    model = model_of(name, has_controls)
    fields = {"tools": TOOLS, "must_call": True}
    turn = model.chat.build(model.conversation(**fields))
    good = ("edit", {"text": "a"})

    def allows(turn, *calls):
        reply = model.reply(turn, by_hand(model, *calls))
        return reply is not None and typed(reply[2]) == typed(calls)

    assert allows(turn, good)
    assert not allows(turn, ("other", {})) and not allows(turn, ("edit", {}))
    for bad in (
        {"count": -6},
        {"count": "x"},
        {"unit": "K"},
        {"code": "N"},
        {"points": [{}]},
        {"day": 1},
    ):
        assert not allows(turn, ("edit", {"text": "a"} | bad)), bad
    twice = by_hand(model, ("edit", {"text": "a", "count": 1, "QQ": 2})).replace("QQ", "count")
    assert model.reply(turn, twice) is None
    assert model.reply(turn, model.written(TOOLS, content="No.")) is None

    single = model.chat.build(model.conversation(**fields, callable=[EDIT], parallel_calls=False))
    assert allows(single, good)
    assert not allows(single, good, good) and not allows(single, ("search", {}))
    none = model.chat.build(model.conversation(tools=TOOLS, callable=[]))
    assert "edit" not in parse(none, [model.copy(none, by_hand(model, good))[0]])[1][12:]


@templates
@vocabularies
def test_a_constraint_beside_tools(name, has_controls):
    model = model_of(name, has_controls)
    constraint = json_schema(of("object", properties={"name": of("string")}, required=["name"]))
    turn = model.chat.build(model.conversation(tools=TOOLS), constraint)
    answer = '{"name": "edit <tool_call>"}'

    assert model.reply(turn, model.written(TOOLS, content=answer))[1:] == (answer, [])
    assert model.reply(turn, by_hand(model, ("search", {}))) == ("", "", [("search", "{}")])
    assert model.reply(turn, model.written(TOOLS, content="No.")) is None


PATCH = lark('start: "*** Begin" LF line+ "*** End" LF?\nline: "+" /.*/ LF\n%import common.LF')
OPEN_ENDED = lark('start: "// run" code\ncode: SOURCE\nSOURCE: /[\\s\\S]+/')


@styles
@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (None, 'say "a\\b"\n<b>', None),
        (regex(r"SELECT .+"), 'SELECT "a" < 1', "DROP a"),
        (PATCH, '*** Begin\n+say("<b>\\n")\n*** End', "*** Begin\n-a\n*** End"),
        (OPEN_ENDED, "// run\nif (a < b) {\n}", "if (a)"),
        (lark('start: "(" start ")" | "."'), "((.))", "((.)"),
    ],
    ids=["free", "regex", "lark", "open-ended", "recursive"],
)
def test_a_custom_tool_gets_plain_text_that_matches_its_grammar(name, grammar, good, bad):
    model = model_of(name)
    tool = Tool(name="run", custom=True, grammar=grammar)
    turn = model.chat.build(model.conversation(tools=[tool], must_call=True))

    assert model.reply(turn, by_hand(model, ("run", {"input": good})))[2] == [("run", good)]
    assert bad is None or model.reply(turn, by_hand(model, ("run", {"input": bad}))) is None


@styles
def test_arguments_come_while_they_are_written_and_a_cut_leaves_them_open(name):
    model = model_of(name)
    turn = model.chat.build(model.conversation(tools=TOOLS))
    shown, _ = model.copy(turn, by_hand(model, ("edit", {"text": "one two three"})))
    begun = shown.partition("three")[0]

    streamed = "".join(part.arguments for part in turn.new_parser().feed(begun).calls)
    assert streamed == parse(turn, [begun])[2][0][1] == '{"text": "one two '


@styles
def test_any_split_of_any_text_gives_the_same_result(name, soups):
    model = model_of(name, False)
    turn = model.chat.build(model.conversation(tools=TOOLS))
    fixed = [*model.format.texts_around_content(), *map(lead, model.format.calls.texts())]
    parts = [*fixed, *(text[:3] for text in fixed), by_hand(model, ("edit", {"text": "a"}))[:-9]]
    parts += ["edit", "text", *'{}"\\ \n', "\\ud83e"]

    for soup in soups:
        text = "".join(parts[number % len(parts)] for number in soup)
        assert parse(turn, text) == parse(turn, [text]), text


@pytest.fixture(scope="module")
def soups():
    drawn = []

    @settings(max_examples=60 if IS_THOROUGH else 12)
    @given(st.lists(st.integers(0, 200), min_size=2, max_size=10))
    def draw(soup):
        drawn.append(soup)

    draw()
    return drawn


HARMONY_CALLS = [
    "<|channel|>commentary to=functions.search <|constrain|>json<|message|>{}",
    "<|channel|>commentary<|message|><|end|><|start|>assistant to=functions.search"
    "<|channel|>commentary<|message|>{}",
]


@vocabularies
@pytest.mark.parametrize("call", HARMONY_CALLS)
def test_harmony_has_spellings_that_its_template_never_shows(has_controls, call):
    model = model_of("openai-gpt-oss-120b", has_controls)
    many = [*TOOLS, *(Tool(name=f"tool{number}") for number in range(509))]
    turn = model.chat.build(model.conversation(tools=many))
    text = f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{call}"

    assert model.reply(turn, text) == ("Hm.", "", [("search", "{}")])


@styles
def test_a_continued_message_goes_on_in_its_content_and_may_still_call(name):
    model = model_of(name)
    begun = {"role": "assistant", "content": "Let me"}
    turn = model.chat.build(model.conversation(begun, tools=TOOLS, continue_final_message=True))
    text = model.written(TOOLS, content="Let me see.", tool_calls=past([("search", {})]))
    calls = model.format.calls

    if trigger(calls.bridge + calls.heads[0]):
        assert model.reply(turn, text.partition("Let me")[2]) == ("", " see.", [("search", "{}")])
    assert model.reply(turn, " see.") == ("", " see.", [])
