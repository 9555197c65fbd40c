"""What the model saw and nearly said, and the settings that steer it."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.driving import (
    ASKED,
    complete,
    configure,
    copied,
    named,
    pick,
    press,
    say,
    sent_by,
    setting,
    settled,
    texts,
)
from tests.support.data import MONTHS, QUESTION

GREEDY = {"temperature": 0, "max_tokens": 12}
MARKUP = "<img src=x onerror=alert(1)><b>'é\"$(echo hi)`</b>🦩"


def context_of(page):
    counts = map(str.split, page.locator(".context").last.locator("li").all_text_contents())
    return {name: int(count) for count, name in counts}


def run_curl(page):
    reply = json.loads(
        subprocess.check_output(["bash", "-c", copied(page, "Copy as curl") + " -s"])
    )
    [choice] = reply["choices"]
    return choice.get("message", {}).get("content", choice.get("text"))


def test_a_chat_shows_the_models_reply_its_prompt_and_its_context(page, model):
    expected = model.chat(QUESTION, **GREEDY)

    assert say(page, ASKED) == expected.text
    press(page, "Details")
    expect(page.locator(".prompt span")).to_have_count(expected.report.prompt)
    pieces = page.locator(".prompt span").all_text_contents()
    assert pieces[0] == "<|im_start|>" and "·capital" in pieces

    say(page, "And of Spain?")
    press(page, "Details")
    context = context_of(page)
    assert context["reused"] > expected.report.prompt and context["trimmed"] == 0
    assert sum(context.values()) == 2048
    expect(page.locator(".figures").last).to_contain_text("tokens/s")


@pytest.mark.parametrize("mode", ["Chat", "Completion"])
def test_a_pick_continues_and_its_snippet_says_that_it_gives_the_rest(token_page, model, mode):
    page = token_page
    page.get_by_label(mode).check()
    say(page, ASKED if mode == "Chat" else MONTHS)
    press(page, "Details")
    expect(page.locator(".assistant .report")).not_to_contain_text("only the rest")
    tokens = page.locator(".token")

    begun = tokens.first.text_content() + pick(page, tokens.nth(1))

    if mode == "Chat":
        messages = [*QUESTION, {"role": "assistant", "content": begun}]
        rest = model.chat(messages, continue_final_message=True, **GREEDY).text
    else:
        rest = model.generate(MONTHS + begun, **GREEDY).text
    assert settled(page) == begun + rest
    press(page, "Details")
    expect(page.locator(".assistant .report")).to_contain_text("returns only the rest")
    assert run_curl(page) == rest


def test_picking_the_end_token_ends_the_reply(token_page):
    page = token_page
    configure(page, constraint="choice", rule="The capital of France is Paris. Yes")
    say(page, ASKED)

    page.locator(".token", has_text="Yes").click()
    page.get_by_role("menuitem", name="<|im_end|>").click()

    expect(page.locator(".stepper")).to_contain_text("2/2")
    assert settled(page) == "The capital of France is Paris."


def test_tokens_are_coloured_by_their_probability(token_page, model):
    complete(token_page, MONTHS)
    scores = model.generate(MONTHS, **GREEDY, logprobs=0).choices[0].tokens
    shares = token_page.locator(".token").evaluate_all(
        "spans => spans.map(span => parseFloat(span.style.getPropertyValue('--share')))"
    )

    assert shares == pytest.approx([min(100, -22 * token.score.logprob) for token in scores])


def test_a_trailing_space_offers_healing_and_a_healed_token_can_be_replaced(page, model):
    prompt = "A profession that involves going to space is an "
    complete(page, prompt)

    healed = press(page, "Heal it")
    assert " " + healed == model.generate(prompt.strip(), **GREEDY).text
    expect(named(page, "Heal it")).to_have_count(0)

    pick(page, page.locator(".token").first)
    settled(page)
    assert "is an " in texts(page)[0] and "  " not in texts(page)[0]


def test_a_banned_word_is_gone_in_any_case_and_a_favoured_one_shows_its_tokens(page, model):
    assert "capital" in say(page, ASKED)

    page.click("#add-bias")
    page.get_by_label("Word").fill("capital")
    reply = press(page, "Regenerate")
    assert reply and "capital" not in reply.lower()

    page.get_by_label("Word").fill("May")
    page.get_by_label("Bias").fill("50")
    [id] = model.tokenize(" May")
    expect(page.locator(".bias .pieces span").first).to_have_text(f"·May {id}")
    assert press(page, "Regenerate").count("May") == 12


def test_a_bad_setting_is_explained_and_shown(page):
    configure(page, constraint="json", rule="{'type': 'object'}", temperature="0,5")
    say(page, ASKED)
    expect(page.locator(".notice.error")).to_contain_text("The schema is not JSON")

    configure(page, rule=json.dumps({"enum": [{"a": 1}]}), top_p=7)
    press(page, "Retry")
    press(page, "Show the setting")
    expect(setting(page, "top_p")).to_be_focused()

    configure(page, top_p="")
    bodies = sent_by(page)
    assert json.loads(press(page, "Retry")) == {"a": 1}
    assert bodies[0]["temperature"] == 0.5


def test_a_schema_holds_on_continuing_and_a_pick_says_first_that_it_will_not(token_page):
    page = token_page
    city = {"enum": ["Paris on the Seine", "Lyon on the Rhone"]}
    schema = {"type": "object", "properties": {"a": city, "b": city}, "required": ["a", "b"]}
    configure(page, constraint="json", rule=json.dumps(schema), temperature=1, max_tokens=11)
    begun = say(page, ASKED)
    expect(page.locator(".ending")).to_have_text("Reached the limit on tokens")

    configure(page, max_tokens=60)
    whole = press(page, "Continue")
    assert whole.startswith(begun) and json.loads(whole).keys() == {"a", "b"}

    page.locator(".token").first.click()
    expect(page.get_by_role("menu")).to_contain_text("without the constraint")


@pytest.mark.parametrize("mode", ["Chat", "Completion"])
def test_markup_stays_text_and_both_snippets_replay_the_reply(page, mode):
    page.get_by_label(mode).check()
    rule = "".join(f"{MARKUP}{number}\n" for number in range(10))
    configure(page, max_tokens=60, temperature=1, constraint="choice", rule=rule)
    text = say(page, MARKUP)
    assert text[:-1] == MARKUP and page.locator("img, b").count() == 0

    press(page, "Details")
    assert run_curl(page) == text
    program = [sys.executable, "-X", "utf8", "-c", copied(page, "Copy as Python")]
    assert subprocess.check_output(program, encoding="utf-8") == f"{text}\n"


def test_tokens_can_be_picked_with_the_keyboard_alone(token_page):
    page = token_page
    page.focus("#input")
    page.keyboard.type(ASKED)
    page.keyboard.press("Enter")
    before = settled(page)

    for _ in range(page.locator(".assistant button").count() + 1):
        page.keyboard.press("Shift+Tab")
    for key in ("ArrowRight", "Enter", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(".token").nth(1)).to_be_focused()
    for key in ("Enter", "ArrowDown", "Enter"):
        page.keyboard.press(key)

    expect(page.locator(".token").nth(1)).to_contain_class("picked")
    assert settled(page) != before
    expect(page.locator("#input")).to_be_focused()
