import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.data import MONTHS, QUESTION, long_text
from tests.support.serving import serving, wait_until

ASKED = QUESTION[0]["content"]
MARKUP = "<img src=x onerror=alert(1)><b>'é\"$(echo hi)`</b>🦩"


def settled(page):
    expect(page.locator("#transcript")).to_have_attribute("aria-busy", "false")
    return "".join(page.locator(".assistant").last.locator(".token").all_text_contents())


def say(page, text):
    page.fill("#input", text)
    page.click("#send")
    return settled(page)


def complete(page, text):
    page.get_by_label("Completion").check()
    return say(page, text)


def cure(page, label):
    page.get_by_role("button", name=label).click()
    return settled(page)


def context_of(page):
    counts = map(str.split, page.locator("#context li").all_text_contents())
    return {name: int(count) for count, name in counts}


def test_a_chat_shows_the_models_reply_its_prompt_and_its_context(page, model):
    expected = model.chat(QUESTION, temperature=0, max_tokens=12)

    assert say(page, ASKED) == expected.text
    pieces = page.locator("#prompt span").all_text_contents()
    assert len(pieces) == expected.report.prompt and pieces[0] == "<|im_start|>"
    assert "·capital" in pieces

    say(page, "And of Spain?")
    context = context_of(page)
    assert context["reused"] > expected.report.prompt and context["trimmed"] == 0
    assert sum(context.values()) == 2048
    expect(page.locator("#figures")).to_contain_text("tokens/s")


@pytest.mark.parametrize("mode", ["Chat", "Completion"])
def test_picking_an_alternative_continues_from_it(page, model, mode):
    page.get_by_label(mode).check()
    say(page, ASKED if mode == "Chat" else MONTHS)
    tokens = page.locator(".token")
    first = tokens.first.text_content()

    tokens.nth(1).click()
    other = page.get_by_role("menuitem").nth(1)
    name = other.locator("span").first.text_content().replace("·", " ").replace("↵", "\n")
    other.click()

    text, begun = settled(page), first + name
    greedy = {"temperature": 0, "max_tokens": 12}
    if mode == "Chat":
        messages = [*QUESTION, {"role": "assistant", "content": begun}]
        assert text == begun + model.chat(messages, continue_final_message=True, **greedy).text
    else:
        assert text == begun + model.generate(MONTHS + begun, **greedy).text


def test_tokens_are_coloured_by_their_probability(page, model):
    complete(page, MONTHS)
    scores = model.generate(MONTHS, temperature=0, max_tokens=12, logprobs=0).choices[0].tokens
    shares = page.locator(".token").evaluate_all(
        "spans => spans.map(span => parseFloat(span.style.getPropertyValue('--share')))"
    )

    assert shares == pytest.approx([min(100, -22 * token.score.logprob) for token in scores])


def test_a_trailing_space_offers_healing_and_a_healed_token_can_be_replaced(page, model):
    prompt = "A profession that involves going to space is an "
    complete(page, prompt)

    healed = cure(page, "Heal it")
    assert " " + healed == model.generate(prompt.strip(), temperature=0, max_tokens=12).text
    expect(page.get_by_role("button", name="Heal it")).to_have_count(0)

    page.locator(".token").first.click()
    page.get_by_role("menuitem").nth(1).click()
    settled(page)
    assert "is an " in (whole := page.locator(".assistant").text_content()) and "  " not in whole


def test_a_prompt_that_does_not_fit_offers_trimming(visit, quick):
    with serving(quick) as url:
        page = visit(url)
        page.fill("[name=max_tokens]", "4")
        complete(page, long_text(25))
        expect(page.locator(".notice.error")).to_contain_text("maximum context length is 1024")
        cure(page, "Drop the oldest text")

        expect(page.locator("#notices")).to_contain_text("1024 context - 4 reserved")
        assert context_of(page)["trimmed"] > 0
        assert page.locator("#prompt span").count() == 1020


def test_the_bias_editor_shows_a_words_tokens_and_bans_it(page, model):
    assert complete(page, MONTHS).startswith(" May")

    page.click("#add-bias")
    page.get_by_label("Word").fill("May")
    [id] = model.tokenize(" May")
    expect(page.locator(".bias .pieces span").first).to_have_text(f"·May {id}")
    assert "May" not in cure(page, "Regenerate")


def test_a_schema_is_enforced_and_a_broken_one_is_explained(page):
    page.select_option("[name=constraint]", "json")
    page.fill("[name=rule]", "{'type': 'object'}")
    say(page, ASKED)
    expect(page.locator(".notice.error")).to_contain_text("The schema is not JSON")

    page.fill("[name=rule]", json.dumps({"enum": [{"a": 1}]}))
    assert json.loads(cure(page, "Regenerate")) == {"a": 1}


@pytest.mark.parametrize("mode", ["Chat", "Completion"])
def test_markup_stays_text_and_both_snippets_replay_the_reply(page, mode):
    page.get_by_label(mode).check()
    page.fill("[name=max_tokens]", "60")
    page.fill("[name=temperature]", "1")
    page.select_option("[name=constraint]", "choice")
    page.fill("[name=rule]", "".join(f"{MARKUP}{number}\n" for number in range(10)))
    text = say(page, MARKUP)
    assert text[:-1] == MARKUP and page.locator("img, b").count() == 0

    def copied(button):
        page.click(button)
        expect(page.locator("#copied")).to_have_text("Copied.")
        return page.evaluate("navigator.clipboard.readText()")

    reply = json.loads(subprocess.check_output(["bash", "-c", copied("#as-curl") + " -s"]))
    [choice] = reply["choices"]
    assert choice.get("message", {}).get("content", choice.get("text")) == text
    expect(page.locator("#figures")).to_contain_text(str(reply["sayso"]["seed"]))
    program = [sys.executable, "-X", "utf8", "-c", copied("#as-python")]
    assert subprocess.check_output(program, encoding="utf-8") == f"{text}\n"


def test_stop_ends_the_work_and_continue_goes_on(page, loaded):
    page.get_by_label("Completion").check()
    page.fill("[name=max_tokens]", "2000")
    page.fill("#input", "1, 2, 3, 4,")
    page.click("#send")
    expect(page.locator(".token").nth(3)).to_be_visible()
    page.click("#stop")
    stopped = settled(page)
    wait_until(lambda: not loaded.engine.unfinished(), seconds=3)

    page.fill("[name=max_tokens]", "4")
    continued = cure(page, "Continue")
    assert continued.startswith(stopped) and len(continued) > len(stopped)


def test_it_can_be_used_with_the_keyboard_alone(page):
    page.focus("#input")
    page.keyboard.type(ASKED)
    page.keyboard.press("Enter")
    before = settled(page)

    for key in ("Shift+Tab", "ArrowRight", "Enter", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(".token").nth(1)).to_be_focused()
    for key in ("Enter", "ArrowDown", "Enter"):
        page.keyboard.press(key)

    expect(page.locator(".token").nth(1)).to_contain_class("picked")
    assert settled(page) != before


def test_a_server_with_a_key_asks_for_it(visit, loaded):
    with serving(loaded, api_keys=("s3cret",)) as url:
        page = visit(url)
        page.get_by_role("button", name="Enter the key").click()
        page.keyboard.type("s3cret")
        page.keyboard.press("Tab")
        expect(page.locator("#model option")).to_have_count(1)
        page.fill("[name=max_tokens]", "2")

        assert say(page, ASKED)
        page.click("#as-curl")
        expect(page.locator("#snippet")).to_contain_text("$SAYSO_API_KEY")
        expect(page.locator("#snippet")).not_to_contain_text("s3cret")


def test_it_fits_a_phone_and_follows_the_colour_scheme(visit, url):
    page = visit(url, viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.fill("[name=max_tokens]", "8")
    say(page, "x" * 200)
    page.click("#as-curl")

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].split(",")[0])

    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert brightness() < 64
    page.click("#theme")
    assert brightness() > 192
