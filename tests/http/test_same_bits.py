"""The same prompt and settings give the same tokens and logprobs, in every dialect."""

import json
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest

from sayso.engine.job import Job
from tests.support.data import ANTHROPIC_TOOLS, MONTHS, TOOLS
from tests.support.serving import ok
from tests.support.thinking import make_think

# Each dialect has defaults of its own, and llama.cpp and KoboldCpp an order of their own.
SETTINGS = {"seed": 7, "temperature": 0.9, "top_k": 30, "top_p": 0.8, "min_p": 0.02}
ORDER = {"samplers": ["temperature", "top_k", "min_p", "top_p"]}
UNCACHED = {"cache_prompt": False}
SHARED = SETTINGS | UNCACHED | {"max_tokens": 16}
OLLAMA = {"options": SETTINGS | {"num_predict": 16}, "stream": False} | UNCACHED
SYSTEM, ASKED, THOUGHT, SAID, RESULT = "Be brief.", "Oslo? 🦩", "Hm.", "I'll look.", "Snow."
CITY = {"city": "Oslo"}
OPENING = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": ASKED}]


@pytest.fixture
def bits(quick, quick_http, monkeypatch):
    """The prompt's tokens, and each token of the reply with its logprob, as the engine has them.

    They are read there because not every dialect can show them.
    """
    submit, jobs, tokens = quick.engine.submit, [], []

    def scored(request):
        jobs.append(submit(replace(request, logprobs=request.logprobs or 0)))
        return jobs[-1]

    def record(job, event, emit=Job.emit):
        tokens.extend((token.id, token.score.logprob) for token in event.tokens)
        emit(job, event)

    monkeypatch.setattr(quick.engine, "submit", scored)
    monkeypatch.setattr(Job, "emit", record)

    def bits(path, body, *keys):
        """`keys` lead to the reply's text."""
        tokens.clear()
        text = reduce(getitem, keys, ok(quick_http.post(path, json=body)))
        assert len(tokens) == 16 and text
        return jobs[-1].request.prompts[0].tokens, tuple(tokens), text

    return bits


def test_a_raw_prompt(bits):
    body = SHARED | {"prompt": MONTHS}
    expected = bits("/v1/completions", body, "choices", 0, "text")

    assert bits("/api/generate", OLLAMA | {"prompt": MONTHS, "raw": True}, "response") == expected
    assert bits("/completion", body | ORDER, "content") == expected
    assert bits("/api/v1/generate", body | ORDER, "results", 0, "text") == expected
    assert bits("/v1/completions", body | {"seed": 8}, "choices", 0, "text") != expected


def test_a_question(bits):
    chat = {"messages": OPENING}
    expected = bits("/v1/chat/completions", SHARED | chat, "choices", 0, "message", "content")
    responses = SHARED | {"instructions": SYSTEM, "input": ASKED}
    anthropic = SHARED | {"system": SYSTEM, "messages": OPENING[1:]}

    assert bits("/v1/responses", responses, "output", 0, "content", 0, "text") == expected
    assert bits("/v1/messages", anthropic, "content", 0, "text") == expected
    assert bits("/api/chat", OLLAMA | chat, "message", "content") == expected
    assert (
        bits("/api/generate", OLLAMA | {"system": SYSTEM, "prompt": ASKED}, "response") == expected
    )


def test_an_agents_turn_with_tools_and_reasoning(quick, bits, monkeypatch):
    make_think(quick, monkeypatch)
    budget = {"reasoning_budget_tokens": 3}
    call = {"id": "c", "function": {"name": "weather", "arguments": json.dumps(CITY)}}
    openai = {
        "tools": TOOLS,
        "messages": [
            *OPENING,
            {"role": "assistant", "content": SAID, "reasoning": THOUGHT, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": RESULT},
        ],
    }
    call = {"function": {"name": "weather", "arguments": CITY}}
    ollama = {
        "tools": TOOLS,
        "think": True,
        "messages": [
            *OPENING,
            {"role": "assistant", "content": SAID, "thinking": THOUGHT, "tool_calls": [call]},
            {"role": "tool", "tool_name": "weather", "content": RESULT},
        ],
    }
    blocks = [
        {"type": "thinking", "thinking": THOUGHT, "signature": "x"},
        {"type": "text", "text": SAID},
        {"type": "tool_use", "id": "c", "name": "weather", "input": CITY},
    ]
    result = {"type": "tool_result", "tool_use_id": "c", "content": RESULT}
    anthropic = {
        "tools": ANTHROPIC_TOOLS,
        "thinking": {"type": "enabled", "budget_tokens": 3},
        "system": [{"type": "text", "text": SYSTEM}],
        "messages": [
            OPENING[1],
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": [result]},
        ],
    }
    keys = "choices", 0, "message", "content"
    expected = bits("/v1/chat/completions", SHARED | budget | openai, *keys)

    assert all(text in quick.vocabulary.decode(expected[0]) for text in (THOUGHT, SAID, RESULT))
    assert bits("/api/chat", OLLAMA | budget | ollama, "message", "content") == expected
    assert bits("/v1/messages", SHARED | anthropic, "content", 1, "text") == expected
