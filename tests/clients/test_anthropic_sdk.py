"""Anthropic's own Python SDK."""

from typing import Literal

import anthropic
import pytest
from pydantic import BaseModel

QUESTION = [{"role": "user", "content": "Name the capital of France."}]
WEATHER = [{"role": "user", "content": "What is the weather in Oslo?"}]
ASKED = {"model": "claude-any", "max_tokens": 64, "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def sdk(url):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as sdk:
        yield sdk


def test_a_message_streamed_or_not_is_openais(sdk, post):
    whole = sdk.messages.create(messages=QUESTION, **ASKED)
    with sdk.messages.stream(messages=QUESTION, **ASKED) as stream:
        pieces, final = list(stream.text_stream), stream.get_final_message()
    theirs = post("/v1/chat/completions", messages=QUESTION, temperature=0)
    counted = sdk.messages.count_tokens(model="claude-any", messages=QUESTION).input_tokens

    assert "Paris" in whole.content[0].text == theirs["choices"][0]["message"]["content"]
    assert "".join(pieces) == final.content[0].text == whole.content[0].text
    assert final.stop_reason == whole.stop_reason == "end_turn"
    assert (final.usage.input_tokens, final.usage.cache_read_input_tokens) == (1, counted - 1)


@pytest.mark.parametrize("max_tokens", [20, 64])
def test_a_streamed_call_is_the_plain_one_also_if_it_is_cut_off(sdk, max_tokens):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    asked = ASKED | {"messages": WEATHER, "max_tokens": max_tokens}
    asked |= {"tools": [{"name": "weather", "input_schema": schema}]}
    asked |= {"tool_choice": {"type": "tool", "name": "weather"}}
    whole = sdk.messages.create(**asked)
    with sdk.messages.stream(**asked) as stream:
        final = stream.get_final_message()

    expected = ({"city": "Oslo"}, "tool_use") if max_tokens == 64 else ({}, "max_tokens")
    for message in (whole, final):
        assert (message.content[0].input, message.stop_reason) == expected


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_gives_up_its_thread_and_finishes(sdk, stream):
    asked_about = []

    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Get the weather in a city."""
        asked_about.append(city)
        runner.set_messages_params(lambda params: params | {"tool_choice": {"type": "none"}})
        return "It is 17 degrees."

    choice = {"type": "tool", "name": "weather"}
    runner = sdk.beta.messages.tool_runner(
        messages=WEATHER, tools=[weather], tool_choice=choice, stream=stream, **ASKED
    )

    assert "17 degrees" in runner.until_done().content[0].text and asked_about == ["Oslo"]


def test_parse(sdk):
    class Capital(BaseModel):
        city: Literal["Rome", "Paris"]

    reply = sdk.messages.parse(messages=QUESTION, output_format=Capital, **ASKED)

    assert reply.parsed_output.city == "Paris"


def test_the_models(sdk, model):
    [listed] = sdk.models.list()

    assert (listed.id, listed.display_name, listed.max_input_tokens) == (model, model, 2048)
    assert sdk.models.retrieve(model).created_at == listed.created_at


def test_a_prompt_that_is_too_long_is_a_bad_request(sdk):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        sdk.messages.create(messages=[{"role": "user", "content": "a " * 3000}], **ASKED)


def test_a_key_or_a_token_opens_a_server_that_needs_one(serve):
    def count(**credentials):
        with anthropic.Anthropic(base_url=serve("--api-key", "sesame"), **credentials) as sdk:
            return sdk.messages.count_tokens(model="m", messages=QUESTION).input_tokens

    assert count(api_key="sesame") == count(auth_token="sesame") > 0
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        count(api_key="barley")
