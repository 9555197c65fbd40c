"""What Codex and the agent SDKs send to /v1/responses."""

import json
import re

import openai
import pytest

from sayso import limits
from tests.support.data import TOOLS
from tests.support.serving import ok, warning_codes

ASKED = {"role": "user", "content": "What is the weather in Oslo?"}
ASK = {"model": "m", "input": [ASKED], "temperature": 0, "max_output_tokens": 60}
WEATHER, CLOCK = ({"type": "function", **tool["function"]} for tool in TOOLS)
OUTDOORS = {"type": "namespace", "name": "outdoors", "description": "Sky.", "tools": [WEATHER]}
NOTE = r"""
start: "Dear \"" CITY "\"," LF line~2
line: "+" /[a-z\\]{1,3}/ LF
CITY: "Oslo" | "Lima"
%import common.LF
"""


def custom(syntax, definition):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "note", "description": "Write a note.", "format": format}


def count(client, input=ASK["input"], **fields):
    return client.responses.input_tokens.count(model="m", input=input, **fields).input_tokens


@pytest.mark.parametrize(
    ("tool", "pattern"),
    [
        (custom("lark", NOTE), r'Dear "(Oslo|Lima)",\n(\+[a-z\\]{1,3}\n){2}'),
        (custom("regex", r'"\d{2}"'), r'"\d{2}"'),
    ],
    ids=["lark", "regex"],
)
def test_a_custom_tools_input_is_text_in_its_grammar(client, tool, pattern):
    ask = ASK | {"tools": [CLOCK, tool]}
    with client.responses.stream(**ask, tool_choice={"type": "custom", "name": "note"}) as stream:
        events = [event for event in stream if "custom_tool_call_input" in event.type]
        response = stream.get_final_response()
    [call] = response.output

    assert (call.type, call.name) == ("custom_tool_call", "note")
    assert re.fullmatch(pattern, call.input)
    assert "".join(event.delta for event in events[:-1]) == events[-1].input == call.input
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Sent."}
    by_id = count(client, [result], previous_response_id=response.id)
    assert by_id == count(client, [ASKED, call, result]) > count(client, [ASKED, result])


@pytest.mark.parametrize("name", ["weather", "outdoors.weather"])
def test_a_call_names_its_namespace(client, name):
    choice = {"type": "function", "name": name}
    [call] = client.responses.create(**ASK, tools=[CLOCK, OUTDOORS], tool_choice=choice).output

    assert (call.namespace, call.name) == ("outdoors", "weather")
    assert json.loads(call.arguments) == {"city": "Oslo"}


def test_two_namespaces_may_have_one_name_and_tools_may_come_as_an_item(client):
    added = {"type": "additional_tools", "role": "developer", "tools": [OUTDOORS | {"name": "sea"}]}
    choice = {"type": "function", "name": "weather", "namespace": "sea"}
    response = client.responses.create(
        **ASK | {"input": [added, ASKED]}, tools=[OUTDOORS], tool_choice=choice
    )

    assert [(call.namespace, call.name) for call in response.output] == [("sea", "weather")]


def test_allowed_tools_narrow_the_call_but_not_the_prompt(client, chat):
    ask = ASK | {"tools": [WEATHER, CLOCK], "parallel_tool_calls": False}
    for tool in TOOLS:
        name = tool["function"]["name"]
        allowed = {"mode": "required", "tools": [{"type": "function", "name": name}]}
        response = client.responses.create(**ask, tool_choice={"type": "allowed_tools", **allowed})
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [tool]}}
        reply = chat([ASKED], tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)

        assert [call.name for call in response.output] == [name]
        assert [call.function.name for call in reply.choices[0].message.tool_calls] == [name]
        assert response.usage.input_tokens == count(client, tools=ask["tools"])


def test_hosted_tools_and_their_items_are_left_out_and_named(quick_http):
    searched = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}}
    hosted = {"tools": [{"type": "web_search", "filters": {}}], "input": [searched, ASKED]}
    ask = ASK | {"max_output_tokens": 1, "include": ["web_search_call.action.sources"]}
    plain, response = (ok(quick_http.post("/v1/responses", json=b)) for b in (ask, ask | hosted))

    assert (response["usage"]["input_tokens"], response["tools"]) == (
        plain["usage"]["input_tokens"],
        [],
    )
    assert warning_codes(response) == ["tool_left_out", "item_left_out"]
    assert all("web_search" in warning["message"] for warning in response["sayso"]["warnings"])


def test_a_reference_is_its_item_for_as_long_as_that_is_stored(client, monkeypatch):
    response = client.responses.create(**ASK | {"max_output_tokens": 4})
    [item] = response.output
    expected = count(client, [ASKED, item, ASKED])

    for reference in ({"type": "item_reference", "id": item.id}, {"id": item.id}):
        assert count(client, [ASKED, reference, ASKED]) == expected
    with monkeypatch.context() as patch, pytest.raises(openai.BadRequestError, match="1000"):
        patch.setattr(limits, "BODY_BYTES", 1000)
        count(client, [reference] * 10)
    client.responses.delete(response.id)
    with pytest.raises(openai.NotFoundError) as error:
        count(client, [ASKED, reference])
    assert (error.value.param, error.value.code) == ("input[1].id", "item_not_found")


def test_input_tokens_are_counted_past_the_context_unless_they_would_be_cut(client):
    long = [{"role": "user", "content": "a " * 3000}, {"role": "assistant", "content": "b"}, ASKED]

    assert count(client, long) > 3000
    assert count(client, long, truncation="auto") == count(client)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": {"type": "custom", "name": "note"}}, "tool_choice"),
        ({"tools": [OUTDOORS, CLOCK | {"name": "outdoors__weather"}]}, "tools"),
        ({"tools": [OUTDOORS | {"tools": [{"type": "function"}]}]}, "tools[0].tools[0].name"),
        ({"tools": TOOLS}, "tools[0].name"),
        ({"tools": [custom("gbnf", "")]}, "tools[0].format.syntax"),
        ({"tools": [CLOCK, custom("lark", "start: (")]}, "tools[1]"),
        ({"tools": [custom("regex", "a" * limits.CUSTOM_GRAMMAR_LENGTH)]}, "tools"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "input[0]"),
        ({"input": [{"type": ["message"]}]}, "input[0]"),
        ({"reasoning": {"effort": "lots"}}, "reasoning.effort"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_refused_by_its_field(quick_http, fields, param):
    response = quick_http.post("/v1/responses", json=ASK | fields)

    assert response.status_code == 400, response.text
    assert response.json()["error"]["param"].startswith(param)
