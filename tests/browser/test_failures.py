"""A request that is refused, stopped or cut off."""

import pytest
from playwright.sync_api import expect

from sayso.loading.load import LoadSettings, load_model
from tests.browser.driving import (
    ASKED,
    PHONE,
    complete,
    configure,
    contents,
    copied,
    edit,
    named,
    press,
    say,
    sent_by,
    setting,
    settled,
)
from tests.support.command import SAYSO, listening
from tests.support.data import long_text
from tests.support.serving import serving, wait_until


@pytest.fixture(scope="module")
def cramped_url(smollm_folder):
    loaded = load_model(smollm_folder, LoadSettings(context_size=256))
    with serving(loaded) as url:
        yield url
    loaded.engine.close()


@pytest.fixture
def cramped(visit, cramped_url):
    page = visit(cramped_url)
    configure(page, temperature=0)
    return page


def start_counting(page):
    configure(page, temperature=0, max_tokens=2000)
    page.get_by_label("Completion").check()
    page.fill("#input", "1, 2, 3, 4,")
    page.focus("#send")
    page.keyboard.press("Enter")
    expect(page.locator(".token").nth(5)).to_be_attached()


def test_a_turn_refused_for_its_key_is_not_history_and_can_be_retried(visit, loaded):
    with serving(loaded, api_keys=("s3cret",)) as url:
        page = visit(url)
        bodies = sent_by(page)
        configure(page, temperature=0, max_tokens=12)
        say(page, "Name a fruit.")
        say(page, "Name a colour.")
        expect(page.locator(".assistant")).to_have_count(0)

        press(page, "Enter the key")
        page.keyboard.type("s3cret\t")
        assert press(page, "Retry")
        assert contents(bodies[-1]) == ["Name a colour."]
        assert "Paris" in say(page, ASKED)
        assert len(contents(bodies[-1])) == 3

        press(page, "Details")
        command = copied(page, "Copy as curl")
        assert "$SAYSO_API_KEY" in command and "s3cret" not in command


def test_a_reply_outlives_its_server(visit, smollm_folder, tmp_path):
    serve = [*SAYSO, "serve", smollm_folder, "-c", 2048, "--port"]
    with listening([*serve, 0], tmp_path / "log") as (process, url):
        page = visit(url)
        start_counting(page)
        process.kill()
        partial = settled(page)

    for way in ("Try again", "Regenerate"):
        assert press(page, way) == partial and partial.startswith(" 5, 6,")
        expect(page.locator(".notice.error")).to_contain_text("Cannot reach the server")

    with listening([*serve, url.rpartition(":")[2]], tmp_path / "log"):
        configure(page, max_tokens=4)
        whole = press(page, "Retry")
    assert whole.startswith(partial) and len(whole) > len(partial)


def test_an_interrupted_reply_is_shown_but_is_not_history(page):
    def cut_short(route):
        events = route.fetch().text().split("\n\n")
        last = next(number for number, event in enumerate(events) if '" capital"' in event)
        route.fulfill(body="\n\n".join([*events[: last + 1], ""]))

    page.route("**/completions", cut_short, times=1)
    assert say(page, ASKED) == "The capital"

    bodies = sent_by(page)
    say(page, "Name a fruit.")
    assert contents(bodies[0]) == ["Name a fruit."]

    assert "Paris" in press(page, "Retry")
    press(page, "Previous branch")
    expect(page.locator(".turn")).to_have_count(4)


@pytest.mark.parametrize("drops", [False, True])
def test_one_message_that_is_too_long_is_called_so(cramped, drops):
    configure(cramped, truncation=drops, max_tokens=4)
    say(cramped, long_text(8))

    expect(cramped.locator(".notice")).to_contain_text("This one message is too long")
    expect(named(cramped, "Drop the oldest text")).to_have_count(0)
    assert edit(cramped, cramped.locator(".user"), ASKED)


def test_dropping_is_offered_once_and_then_the_message_is_blamed(cramped):
    configure(cramped, max_tokens=4)
    say(cramped, ASKED)
    say(cramped, long_text(8))

    press(cramped, "Drop the oldest text")
    expect(cramped.locator(".notice")).to_contain_text("This one message is too long")
    press(cramped, "Edit it")
    expect(cramped.get_by_label("Edited text")).to_be_focused()


@pytest.mark.parametrize("max_tokens", ["", 200, 256])
def test_history_that_fits_is_kept_and_one_notice_says_when_it_is_not(cramped, max_tokens):
    configure(cramped, truncation=True, max_tokens=max_tokens, stop=".")
    say(cramped, ASKED)
    say(cramped, "And of Spain?")
    expect(cramped.locator(".notice")).to_have_count(0)

    say(cramped, long_text(3))
    expect(cramped.locator(".notice")).to_have_count(1)
    expect(cramped.locator(".notice")).to_contain_text("tokens were left out")


def test_a_completion_that_does_not_fit_offers_dropping(cramped):
    configure(cramped, max_tokens=4)
    complete(cramped, long_text(8))

    assert press(cramped, "Drop the oldest text")
    expect(setting(cramped, "truncation")).to_be_checked()
    press(cramped, "Details")
    expect(cramped.locator(".prompt span")).to_have_count(252)


def test_stop_by_keyboard_ends_the_work_and_keeps_the_focus(page, loaded):
    start_counting(page)
    expect(named(page, "Stop")).to_be_focused()
    page.keyboard.press("Enter")
    stopped = settled(page)
    expect(page.locator("#send")).to_be_focused()
    wait_until(lambda: not loaded.engine.unfinished(), seconds=3)

    configure(page, max_tokens=4)
    continued = press(page, "Continue")
    assert continued.startswith(stopped) and len(continued) > len(stopped)
    press(page, "Details")
    expect(page.locator(".assistant .report")).to_contain_text("returns only the rest")


def test_on_a_phone_an_error_is_in_view_and_nothing_is_too_wide(visit, cramped_url):
    page = visit(cramped_url, **PHONE, color_scheme="dark")
    configure(page, max_tokens=4)
    say(page, "x" * 200)
    press(page, "Details")
    say(page, long_text(8))

    for part in (".notice.error", "#send", "#toggle-settings"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    for part in ("html", "#transcript"):
        assert page.locator(part).evaluate("part => part.scrollWidth") <= 360

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].split(",")[0])

    assert brightness() < 64
    page.click("#toggle-settings")
    page.select_option("#theme", "light")
    page.reload()
    expect(page.locator("#model option")).to_have_count(1)
    assert brightness() > 192
