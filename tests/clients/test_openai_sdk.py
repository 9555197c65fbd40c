import json
from typing import Literal

import numpy as np
import openai
import pytest
from pydantic import BaseModel

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER_QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
RESULT = "It is 17 degrees and raining in Oslo."


class City(BaseModel):
    name: Literal["Paris", "Lima"]
    is_capital: bool


class Answer(BaseModel):
    """Becomes a schema with $defs, $ref and anyOf."""

    city: City
    continent: Literal["Europe", "Asia"] | None


class Weather(BaseModel):
    """Get the weather in a city."""

    city: Literal["Oslo", "Lima"]


WEATHER = openai.pydantic_function_tool(Weather)


@pytest.fixture
def chat(model):
    return {"model": model, "temperature": 0, "max_completion_tokens": 64}


@pytest.fixture
def respond(model):
    return {"model": model, "temperature": 0, "max_output_tokens": 64}


def warnings_of(reply):
    return [warning["code"] for warning in reply.sayso["warnings"]]


def test_the_stream_helper_rebuilds_the_plain_reply(client, chat):
    request = chat | {"messages": QUESTION, "logprobs": True, "top_logprobs": 2}
    plain = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.get_final_completion()

    assert "Paris" in plain.choices[0].message.content
    assert "".join(pieces) == plain.choices[0].message.content
    assert streamed.choices[0].logprobs.content == plain.choices[0].logprobs.content
    assert streamed.usage.total_tokens == plain.usage.total_tokens


def test_parse_gives_the_same_object_streamed_or_not(client, chat):
    request = chat | {"messages": QUESTION, "response_format": Answer}
    plain = client.chat.completions.parse(**request)
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()

    assert plain.choices[0].message.parsed.city.name == "Paris"
    assert streamed.choices[0].message.parsed == plain.choices[0].message.parsed
    assert warnings_of(plain) == []


def test_parse_raises_on_a_reply_that_was_cut_off(client, model):
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(
            model=model, messages=QUESTION, response_format=Answer, max_completion_tokens=3
        )


def test_a_streamed_tool_call_makes_the_round_trip(client, chat):
    offer = chat | {"tools": [WEATHER], "parallel_tool_calls": False}
    with client.chat.completions.stream(
        **offer, messages=WEATHER_QUESTION, tool_choice="required"
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert call.function.name == "Weather"
    assert call.function.parsed_arguments == Weather(city="Oslo")

    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    reply = client.chat.completions.create(
        **offer, messages=[*WEATHER_QUESTION, choice.message, result], tool_choice="none"
    )
    assert "17" in reply.choices[0].message.content
    assert warnings_of(reply) == ["generic_tool_format"]


def test_responses_say_what_chat_says_streamed_or_not(client, chat, respond):
    system = {"role": "system", "content": "Be brief."}
    expected = client.chat.completions.create(**chat, messages=[system, *QUESTION])
    request = respond | {"instructions": system["content"], "input": QUESTION[0]["content"]}
    plain = client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()

    text = expected.choices[0].message.content
    assert plain.output_text == streamed.output_text == "".join(pieces) == text
    assert plain.usage.total_tokens == expected.usage.total_tokens


def test_responses_parse(client, respond):
    response = client.responses.parse(**respond, input=QUESTION, text_format=Answer)

    assert response.output_parsed.city.name == "Paris"
    assert warnings_of(response) == []


def test_a_stored_response_stands_for_its_history(client, respond):
    offer = respond | {"tools": [WEATHER], "parallel_tool_calls": False}
    with client.responses.stream(**offer, input=WEATHER_QUESTION, tool_choice="required") as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("Weather", {"city": "Oslo"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    offer["tool_choice"] = "none"
    chained = client.responses.parse(**offer, previous_response_id=first.id, input=[result])
    resent = client.responses.parse(**offer, input=[*WEATHER_QUESTION, call, result])
    assert "17" in chained.output_text
    assert chained.output_text == resent.output_text
    assert chained.usage.input_tokens == resent.usage.input_tokens
    assert warnings_of(resent) == ["generic_tool_format"]

    assert client.responses.retrieve(chained.id).output_text == chained.output_text
    client.responses.delete(chained.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(chained.id)


def test_embeddings_decode_from_base64_to_the_plain_floats(client, model, post):
    texts = ["A cat sleeps.", "Interest rates rose."]
    decoded = [item.embedding for item in client.embeddings.create(model=model, input=texts).data]
    plain = [post("/v1/embeddings", input=text)["data"][0]["embedding"] for text in texts]

    assert decoded == plain
    assert decoded[0] != decoded[1]
    assert np.linalg.norm(decoded, axis=1) == pytest.approx([1, 1], abs=1e-5)


def test_a_refusal_is_raised_before_a_stream_starts(client, chat):
    messages = [{"role": "user", "content": "word " * 3000}]
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**chat, messages=messages, stream=True)

    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")
    assert raised.value.request_id
