"""Ollama's own Python client."""

from typing import Literal

import ollama
import pytest
from pydantic import BaseModel

QUESTION = [{"role": "user", "content": "Name the capital of France."}]
GREEDY = {"temperature": 0, "num_predict": 24}


@pytest.fixture(scope="module")
def sdk(url):
    with ollama.Client(url) as sdk:
        yield sdk


def test_a_chat_streamed_or_not_is_openais_with_its_logprobs(sdk, model, post):
    whole = sdk.chat(model, QUESTION, options=GREEDY, logprobs=True, keep_alive="5m")
    pieces = list(sdk.chat(model, QUESTION, options=GREEDY, stream=True))
    body = {"messages": QUESTION, "temperature": 0, "max_tokens": 24, "logprobs": True}
    [choice] = post("/v1/chat/completions", **body)["choices"]

    assert "Paris" in whole.message.content == choice["message"]["content"]
    assert "".join(piece.message.content for piece in pieces) == whole.message.content
    assert [s.logprob for s in whole.logprobs] == [
        s["logprob"] for s in choice["logprobs"]["content"]
    ]
    assert pieces[-1].done_reason == "stop" and pieces[-1].eval_count == whole.eval_count


def test_generate_remembers_through_its_context(sdk, model):
    first = sdk.generate(model, "My name is Ada.", options=GREEDY)
    second = sdk.generate(model, "What is my name?", context=first.context, options=GREEDY)
    raw = sdk.generate(model, "January, February, March, April,", raw=True, options=GREEDY)

    assert "Ada" in second.response and raw.response.startswith(" May")


def test_a_python_function_is_a_tool_and_its_result_is_read(sdk, model):
    def weather(city: str, days: list[int]) -> str:
        """Get the weather in a city."""

    call = ollama.Message.ToolCall(function={"name": "weather", "arguments": {"city": "Oslo"}})
    messages = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        ollama.Message(role="assistant", tool_calls=[call]),
        {"role": "tool", "tool_name": "weather", "content": "It is 17 degrees."},
        {"role": "user", "content": "And in Lima?"},
    ]
    # So small a model calls only if it must. The client has no field for that, but options do.
    options = GREEDY | {"num_predict": 80, "tool_choice": "required", "parallel_tool_calls": False}
    [made] = sdk.chat(model, messages, tools=[weather], options=options).message.tool_calls

    assert made.function.name == "weather" and made.function.arguments["city"] == "Lima"


def test_a_format_from_pydantic_parses(sdk, model):
    class Capital(BaseModel):
        city: Literal["Rome", "Paris"]

    reply = sdk.chat(model, QUESTION, format=Capital.model_json_schema(), options=GREEDY)

    assert Capital.model_validate_json(reply.message.content).city == "Paris"


def test_embeddings(sdk, model, post):
    expected = [row["embedding"] for row in post("/v1/embeddings", input=["a", "b"])["data"]]

    assert sdk.embed(model, ["a", "b"]).embeddings == expected
    assert sdk.embeddings(model, "a").embedding == expected[0]


def test_list_show_and_ps(sdk, model):
    [listed], [running], shown = sdk.list().models, sdk.ps().models, sdk.show(f"{model}:latest")

    assert listed.model == running.model == model and running.context_length == 2048
    assert listed.details.parameter_size == "134.52M" and "tools" in shown.capabilities
    assert shown.modelinfo["llama.context_length"] == 2048


def test_a_model_is_pulled_loads_on_demand_and_is_unloaded(serve, model):
    """The other server has put it in the cache, so the pull downloads nothing."""
    sdk = ollama.Client(serve("--allow-download", model))
    steps = [step.status for step in sdk.pull(f"hf.co/{model}", stream=True)]

    assert steps[-1] == "success" and model in [entry.model for entry in sdk.list().models]
    assert not sdk.ps().models
    reply = sdk.chat(model, QUESTION, options=GREEDY, keep_alive="10m")
    assert "Paris" in reply.message.content and reply.load_duration > 0
    assert [entry.model for entry in sdk.ps().models] == [model]
    assert sdk.generate(model, keep_alive=0).done_reason == "unload" and not sdk.ps().models
    with pytest.raises(ollama.ResponseError, match="--allow-download"):
        sdk.pull("another/model")


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_is_raised_with_its_cause(sdk, model, stream):
    with pytest.raises(ollama.ResponseError, match="cannot see images") as raised:
        list(sdk.generate(model, "What is this?", images=[b"\x89PNG"], stream=stream))

    assert raised.value.status_code == 400


def test_the_key_comes_from_the_environment(serve, monkeypatch):
    url = serve("--api-key", "sesame")
    with pytest.raises(ollama.ResponseError, match="needs an API key"):
        ollama.Client(url).list()
    monkeypatch.setenv("OLLAMA_API_KEY", "sesame")

    assert ollama.Client(url).list().models
