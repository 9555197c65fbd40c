"""SmolLM2 does not think, so a template begins a block for it, and a bias ends the block."""

import pytest

from sayso.engine.drafts.lookup import PromptLookup
from sayso.prompts.chat import ChatPrompts
from tests.support.data import MONTHS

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


@pytest.fixture
def count(loaded, monkeypatch, model):
    """The model goes on with the months, in its reasoning and then in its answer."""
    source = "<think>{{ messages[0].content }}{# </think> #}<think>"
    monkeypatch.setattr(
        loaded, "chat", ChatPrompts(loaded.vocabulary, loaded.raw, {"default": source})
    )

    def count(**fields):
        messages = [{"role": "user", "content": f"{MONTHS}\n</think>\n\n{MONTHS}\n" * 2}]
        return model.chat(messages, **{"temperature": 0, "max_tokens": 24} | fields)

    return count


@pytest.mark.parametrize("budget", [0, 3])
def test_the_budget_closes_the_thought(count, model, budget):
    reply = count(reasoning_budget_tokens=budget)
    [choice] = reply.choices
    ids = [token.id for token in choice.tokens]

    assert choice.reasoning == model.detokenize(ids[:budget]).strip()
    assert model.detokenize(ids[budget:]).lstrip().startswith("</think>")
    assert choice.text and [w.code for w in reply.report.warnings] == ["reasoning_budget_spent"]


def test_the_budget_gives_the_same_bits_with_drafts_on_and_off(count, loaded, monkeypatch):
    fields = {"reasoning_budget_tokens": 6, "logprobs": True}
    drafted = count(**fields)
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: [])
    plain = count(**fields)

    assert drafted.report.accepted and not plain.report.drafted
    assert drafted.choices == plain.choices


@pytest.mark.parametrize("stop", ["\n", ",", "<"])
def test_stops_apply_to_the_answer(count, stop):
    [whole] = count(reasoning_budget_tokens=4).choices
    [stopped] = count(reasoning_budget_tokens=4, stop=[stop]).choices

    assert stopped.reasoning == whole.reasoning and "," in whole.reasoning
    assert stopped.text == whole.text.partition(stop)[0] != ""


def test_a_constraint_follows_a_thought_that_the_budget_closed(count):
    [choice] = count(reasoning_budget_tokens=2, guided_choice=["Rome"]).choices

    assert choice.reasoning and (choice.text, choice.finish_reason) == ("Rome", "stop")
