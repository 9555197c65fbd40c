"""SmolLM2 does not think, so a template begins a block for it, and a bias ends the block."""

import pytest

from sayso.prompts.chat import ChatPrompts

TEMPLATE = """{% for message in messages %}{{ message.content }}{% endfor %}
<think>Yes.</think> <think>No.</think> <think>Maybe.</think> {{ '<think>' if enable_thinking }}"""


@pytest.fixture
def think(chat, loaded, monkeypatch):
    monkeypatch.setattr(
        loaded, "chat", ChatPrompts(loaded.vocabulary, loaded.raw, {"default": TEMPLATE})
    )

    def think(enabled=True, **fields):
        extra = {"chat_template_kwargs": {"enable_thinking": enabled}, "guided_choice": ["Rome"]}
        return chat(max_tokens=30, extra_body=extra, **fields)

    return think


def test_a_think_block_is_reasoning_and_the_constraint_applies_after_it(think):
    [choice] = think().choices
    deltas = [chunk.choices[0].delta.to_dict() for chunk in think(stream=True)]

    assert (choice.message.content, choice.finish_reason) == ("Rome", "stop")
    assert choice.message.reasoning_content and "think>" not in choice.message.reasoning_content
    assert (
        "".join(d.get("reasoning_content", "") for d in deltas) == choice.message.reasoning_content
    )
    assert "".join(d.get("content", "") for d in deltas) == "Rome"


def test_template_variables_can_switch_thinking_off(think):
    [choice] = think(enabled=False).choices

    assert choice.message.content == "Rome"
    assert "reasoning_content" not in choice.message.to_dict()
