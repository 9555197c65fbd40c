import json
from typing import Literal

import openai
import pydantic
import pytest

from sayso import limits
from tests.support.data import QUESTION, TOOLS

ASK = {"model": "m", "input": QUESTION[0]["content"], "temperature": 0}
WEATHER = {"type": "function", **TOOLS[0]["function"]}


def test_a_response_is_the_chats_answer(client, chat):
    response = client.responses.create(**ASK, instructions="Be brief.", extra_body={"topk": 1})
    expected = chat([{"role": "system", "content": "Be brief."}, *QUESTION])

    assert (response.status, response.output_text) == (
        "completed",
        expected.choices[0].message.content,
    )
    assert response.usage.total_tokens == expected.usage.total_tokens
    assert "top_k" in response.sayso["warnings"][0]["message"]
    openai.types.responses.Response.model_validate(response.to_dict())


def test_the_stream_helper_sees_the_events_in_order(client):
    with client.responses.stream(**ASK) as stream:
        events = list(stream)
        final = stream.get_final_response()
    kinds = list(dict.fromkeys(event.type.removeprefix("response.") for event in events))

    assert kinds == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert "".join(deltas) == final.output_text == client.responses.create(**ASK).output_text


def test_a_limit_makes_it_incomplete(client):
    response = client.responses.create(**ASK, max_output_tokens=2, top_logprobs=2)

    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [len(entry.top_logprobs) for entry in response.output[0].content[0].logprobs] == [2, 2]


def test_structured_output(client):
    class Answer(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]

    assert client.responses.parse(**ASK, text_format=Answer).output_parsed == Answer(city="Paris")


@pytest.mark.parametrize("choice", [WEATHER, {"type": "function", "name": "weather"}])
def test_a_chosen_function_is_echoed_with_its_description_and_parameters(client, choice):
    response = client.responses.create(**ASK, tools=[WEATHER], tool_choice=choice)

    echoed = response.tool_choice.to_dict()
    for key in ("type", "name", "description", "parameters"):
        assert echoed[key] == choice.get(key)


def test_a_tool_round_trip_by_id_equals_one_by_items(client):
    ask = ASK | {"input": "What is the weather in Oslo?", "tools": [WEATHER]}
    with client.responses.stream(
        **ask, tool_choice={"type": "function", "name": "weather"}
    ) as stream:
        deltas = [event.delta for event in stream if event.type.endswith("arguments.delta")]
        first = stream.get_final_response()
    [call] = first.output
    assert json.loads("".join(deltas)) == json.loads(call.arguments) == {"city": "Oslo"}

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Snow."}
    ask |= {"tool_choice": "none", "max_output_tokens": 6}
    by_id = client.responses.create(**ask | {"input": [result]}, previous_response_id=first.id)
    by_items = client.responses.create(
        **ask | {"input": [{"role": "user", "content": ask["input"]}, call, result]}
    )
    assert (by_id.output_text, by_id.usage.input_tokens) == (
        by_items.output_text,
        by_items.usage.input_tokens,
    )


def test_a_previous_response_brings_its_turns_but_not_its_instructions(client, chat):
    first = client.responses.create(**ASK, instructions="Be brief.")
    second = client.responses.create(
        **ASK | {"input": "And of Italy?"}, previous_response_id=first.id
    )
    turns = [
        {"role": "assistant", "content": first.output_text},
        {"role": "user", "content": "And of Italy?"},
    ]
    expected = chat([*QUESTION, *turns])

    assert second.output_text == expected.choices[0].message.content
    assert second.usage.input_tokens == expected.usage.prompt_tokens


def test_the_store_is_bounded_and_can_be_read_emptied_and_declined(client, monkeypatch):
    monkeypatch.setattr(limits, "STORED_RESPONSE_BYTES", 3000)
    ids = [client.responses.create(**ASK, max_output_tokens=1).id for _ in range(4)]
    assert client.responses.retrieve(ids[-1]).output_text == "The"
    client.responses.delete(ids[-1])
    unstored = client.responses.create(**ASK, max_output_tokens=1, store=False).id

    for id in (ids[0], ids[-1], unstored):
        with pytest.raises(openai.NotFoundError):
            client.responses.create(**ASK, previous_response_id=id)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].image_url",
        ),
        ({"input": []}, "input"),
        ({"input": "a " * 3000}, "input"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"background": True}, "background"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_this_routes_fields(client, fields, param):
    with pytest.raises(openai.BadRequestError) as error:
        client.responses.create(**ASK | fields)

    assert error.value.param.startswith(param)
