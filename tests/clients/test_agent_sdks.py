"""openai-agents and pydantic-ai, each on Responses and on chat. Neither may report to anyone."""

import asyncio
import re
from typing import Literal

import agents
import pydantic_ai
import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

agents.set_tracing_disabled(True)
pydantic_ai.Agent.instrument_all(False)

QUESTION = "What is the weather in Oslo?"
# The model is too small to decide on a call. The SDK drops `required` after the first.
CALLING = agents.ModelSettings(
    temperature=0, max_tokens=60, tool_choice="required", parallel_tool_calls=False
)


class Capital(BaseModel):
    city: Literal["Lima", "Paris"]
    is_in_europe: bool


@pytest.fixture
def connection(url):
    return AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=120)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    def weather(city: Literal["Lima", "Oslo"]) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return f"It is 17 degrees and raining in {city}."

    return weather


@pytest.fixture(params=[agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def agents_model(request, model, connection):
    return request.param(model, connection)


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatModel])
def pydantic_model(request, model, connection):
    return request.param(model, provider=OpenAIProvider(openai_client=connection))


def streamed(agent):
    async def run():
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(run())


def test_an_agent_calls_its_tool_and_answers(agents_model, weather, asked):
    tools = [agents.function_tool(weather)]
    result = streamed(agents.Agent("a", model=agents_model, tools=tools, model_settings=CALLING))

    assert asked[0] == "Oslo" and result.final_output


def test_an_agent_hands_off_to_one_with_an_output_type(agents_model):
    settings = agents.ModelSettings(temperature=0, max_tokens=60)
    expert = agents.Agent(
        "expert", model=agents_model, output_type=Capital, model_settings=settings
    )
    first = agents.Agent("first", model=agents_model, handoffs=[expert], model_settings=CALLING)
    result = asyncio.run(agents.Runner.run(first, "What is the capital of France?"))

    assert result.last_agent is expert and isinstance(result.final_output, Capital)


def test_an_agent_with_a_namespace_beside_a_hosted_tool(model, connection, weather, asked):
    outdoors = agents.tool_namespace(
        name="outdoors", description="The sky.", tools=[agents.function_tool(weather)]
    )
    agent = agents.Agent(
        "a",
        model=agents.OpenAIResponsesModel(model, connection),
        tools=[*outdoors, agents.WebSearchTool()],
        model_settings=CALLING,
    )

    assert streamed(agent).final_output and asked[0] == "Oslo"


def test_an_agent_with_a_custom_tool(model, connection, asked):
    async def note(context, text):
        asked.append(text)
        return "Noted."

    pattern = r'"(Oslo|Lima)"\n'
    format = {"type": "grammar", "syntax": "regex", "definition": pattern}
    agent = agents.Agent(
        "a",
        model=agents.OpenAIResponsesModel(model, connection),
        tools=[agents.CustomTool("note", "Note a city.", note, format=format)],
        model_settings=CALLING,
    )

    assert streamed(agent).final_output and re.fullmatch(pattern, asked[0])


@pytest.mark.parametrize("mode", [pydantic_ai.ToolOutput, pydantic_ai.NativeOutput])
def test_pydantic_ai_gets_typed_output(pydantic_model, mode):
    settings = {"temperature": 0, "max_tokens": 60, "parallel_tool_calls": False}
    agent = pydantic_ai.Agent(pydantic_model, output_type=mode(Capital), model_settings=settings)

    assert asyncio.run(agent.run("What is the capital of France?")).output.city == "Paris"


def test_pydantic_ai_calls_a_tool_and_streams_the_answer(pydantic_model, weather, asked):
    def settings(context):
        choice = {"extra_body": {"tool_choice": "none" if asked else "required"}}
        return {"temperature": 0, "max_tokens": 60, "parallel_tool_calls": False} | choice

    async def run():
        agent = pydantic_ai.Agent(pydantic_model, tools=[weather], model_settings=settings)
        async with agent.run_stream(QUESTION) as result:
            return "".join([piece async for piece in result.stream_text(delta=True)])

    assert "17 degrees" in asyncio.run(run()) and asked == ["Oslo"]
