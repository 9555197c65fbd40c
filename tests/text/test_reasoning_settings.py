"""A request's reasoning settings reach the variables that its template has, or give a warning."""

import pytest

from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import ChatDefaults, Conversation, Reasoning
from sayso.prompts.raw import RawPrompts
from tests.text.templates import NAMES, QUESTION, model_of, parse, source_of


def ask(name, chat=None, variables=None, verbosity=None, **reasoning):
    chat = chat or model_of(name).chat
    conversation = Conversation(
        messages=[QUESTION],
        reasoning=Reasoning(**reasoning),
        verbosity=verbosity,
        variables=variables or {},
    )
    return chat.text(conversation), chat.build(conversation)


@pytest.mark.parametrize("name", NAMES)
def test_no_effort_is_refused_and_none_ends_reasoning_one_way_or_another(name):
    on, _ = ask(name, enabled=True)
    off, turn = ask(name, effort="none")

    is_switched = off != on and parse(turn, ["a"])[0] == ""
    assert is_switched or (turn.sections.reasoning_budget == 0 and turn.warnings)
    for effort in ("minimal", "medium", "xhigh"):
        ask(name, effort=effort)


@pytest.mark.parametrize(
    ("effort", "used", "warns"),
    [("low", "low", False), ("xhigh", "high", True), ("none", "low", True)],
)
def test_an_effort_reaches_the_template_or_the_nearest_one_does(effort, used, warns):
    text, turn = ask("openai-gpt-oss-120b", effort=effort)

    assert f"Reasoning: {used}\n" in text
    assert bool(turn.warnings) == warns


@pytest.mark.parametrize(
    "fields", [{"effort": "low"}, {"summary": "concise"}, {"verbosity": "low"}]
)
def test_a_setting_that_the_template_lacks_is_a_warning(fields):
    _, turn = ask("Qwen3.5-4B", **fields)

    assert [warning.code for warning in turn.warnings] == ["setting_not_in_template"]


def test_a_request_goes_before_the_server_and_a_variable_before_a_setting():
    name = "Qwen3.5-4B"
    vocabulary = model_of(name).vocabulary
    defaults = ChatDefaults(reasoning=Reasoning(enabled=False, budget=9))
    raw = RawPrompts(vocabulary, 4096)
    chat = ChatPrompts(vocabulary, raw, {"default": source_of(name)}, defaults)

    def thinks(**fields):
        return ask(name, chat, **fields)[0].endswith("<think>\n")

    assert not thinks() and thinks(enabled=True) and thinks(effort="medium")
    assert thinks(effort="none", variables={"enable_thinking": True})
    budgets = [ask(name, chat, budget=b)[1].sections.reasoning_budget for b in (None, 0, -1)]
    assert budgets == [9, 0, None]
