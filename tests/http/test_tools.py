import json

import openai
import pytest

from sayso.prompts.chat import ChatPrompts
from tests.support.data import TOOLS, WEATHER_QUESTION
from tests.text.templates import source_of

NAMED = {"type": "function", "function": {"name": "clock"}}


def calls(message):
    return [
        (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls
    ]


def test_a_round_trip(chat, http, model):
    [choice] = chat(
        WEATHER_QUESTION, tools=TOOLS[:1], tool_choice="required", parallel_tool_calls=False
    ).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert calls(choice.message) == [("weather", {"city": "Oslo"})]

    result = {"role": "tool", "tool_call_id": call.id, "content": "Snow."}
    history = [*WEATHER_QUESTION, choice.message.model_dump(), result]
    [answer] = chat(history, tools=TOOLS, tool_choice="none", max_tokens=12).choices
    assert answer.message.content and answer.message.tool_calls is None
    tokens = http.post("/tokenize", json={"messages": history, "tools": TOOLS}).json()["tokens"]
    assert (
        '{"city": "Oslo"}}\n</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\nSnow.'
        in model.detokenize(tokens)
    )


def test_a_named_tool_is_called_once_with_only_its_own_parameters(chat):
    reply = chat(WEATHER_QUESTION, tools=TOOLS, tool_choice=NAMED, temperature=2, seed=1, n=3)

    assert [calls(choice.message) for choice in reply.choices] == [[("clock", {})]] * 3
    assert len({choice.message.tool_calls[0].id for choice in reply.choices}) == 3


def test_streamed_calls_have_an_index_name_themselves_once_and_join_to_the_plain_ones(chat):
    # With the end token banned, calls go on until the limit cuts one off.
    fields = {"tools": TOOLS, "tool_choice": "required", "logit_bias": {2: -100}, "max_tokens": 66}
    [plain] = chat(WEATHER_QUESTION, **fields).choices
    chunks = [chunk.choices[0] for chunk in chat(WEATHER_QUESTION, **fields, stream=True)]
    deltas = [delta for chunk in chunks for delta in chunk.delta.tool_calls or ()]

    assert len(plain.message.tool_calls) > 1
    assert plain.finish_reason == chunks[-1].finish_reason == "length"
    assert not any(chunk.delta.content for chunk in chunks)
    for index, call in enumerate(plain.message.tool_calls):
        first, *rest = [delta for delta in deltas if delta.index == index]
        assert first.id and first.function.name == call.function.name
        assert not any(delta.id or delta.function.name for delta in rest)
        assert (
            "".join(delta.function.arguments for delta in [first, *rest]) == call.function.arguments
        )


@pytest.mark.parametrize(
    ("template", "sign"),
    [
        ("Qwen3.5-4B", "<function=weather>"),
        ("openai-gpt-oss-120b", "to=functions.weather"),
        ("google-gemma-4-31B-it", 'call:weather{city:<|"|>'),
    ],
)
def test_a_model_writes_its_templates_own_format(chat, loaded, model, monkeypatch, template, sign):
    sources = {"default": source_of(template)}
    monkeypatch.setattr(loaded, "chat", ChatPrompts(loaded.vocabulary, loaded.raw, sources))
    extra = {"reasoning_budget_tokens": 3, "return_token_ids": True}
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "stop": ["\n", "<"]}
    reply = chat(WEATHER_QUESTION, tools=TOOLS[:1], max_tokens=90, extra_body=extra, **fields)
    [choice] = reply.choices
    [(name, arguments)] = calls(choice.message)

    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (name, [*arguments]) == ("weather", ["city"])
    assert sign in model.detokenize(choice.token_ids)
    assert "generic_tool_format" not in str(reply.sayso["warnings"])


def test_the_generic_format_and_a_relaxed_schema_are_said(chat):
    parameters = {"properties": {"a": {"type": "string", "pattern": "^(?!x)[a-z]+$"}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    warnings = chat(tools=[tool], max_tokens=1).sayso["warnings"]

    assert [warning["code"] for warning in warnings] == ["generic_tool_format", "schema_relaxed"]


def test_with_auto_the_model_may_just_answer(chat):
    [choice] = chat(tools=TOOLS, max_tokens=8, logit_bias={44: -100}).choices

    assert choice.message.content and choice.message.tool_calls is None


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "required"},
        {"tools": TOOLS[:1], "tool_choice": NAMED},
        {"tools": TOOLS[:1] * 2},
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"function": {"name": "f", "parameters": {"not": {}}, "strict": True}}]},
    ],
)
def test_tools_that_cannot_be_honoured_are_a_400(chat, fields):
    with pytest.raises(openai.BadRequestError) as error:
        chat(**fields)

    assert error.value.param.startswith("tool")
