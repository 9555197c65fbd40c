"""Nothing is lost: branches, reloading, several conversations, and the stored form."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.driving import (
    ASKED,
    complete,
    configure,
    contents,
    edit,
    named,
    pick,
    press,
    say,
    sent_by,
    setting,
    settled,
    texts,
)
from tests.support.data import MONTHS

FIRST_VERSION = Path(__file__).parents[1] / "stored/playground-1.json"
# The database as the first version laid it out. This must never follow a change to store.js.
FILL_FIRST_DATABASE = """(conversations) => new Promise((resolve) => {
    indexedDB.deleteDatabase("sayso");
    const opening = indexedDB.open("sayso", 1);
    opening.onupgradeneeded = () => {
        const heads = opening.result.createObjectStore("conversations", { keyPath: "id" });
        const records = opening.result.createObjectStore("turns");
        for (const { turns, ...head } of conversations) {
            heads.put(head);
            for (const turn of turns) records.put(turn, [head.id, turn.id]);
        }
    };
    opening.onsuccess = () => resolve(opening.result.close());
})"""


def reload(page):
    page.reload()
    expect(page.locator("#model option")).to_have_count(1)


def titles(page):
    return page.locator("#conversations .title")


def upload(page, content):
    file = {"name": "a.json", "mimeType": "application/json", "buffer": content}
    page.set_input_files("#file", file)


def test_a_reload_keeps_the_chat_the_settings_the_draft_and_an_open_edit(page):
    configure(page, system="Be brief.", truncation=True)
    say(page, ASKED)
    before = texts(page)
    page.click("#add-bias")
    page.get_by_label("Word").fill("London")
    named(page.locator(".user"), "Edit").click()
    page.get_by_label("Edited text").fill("Half an edit")
    page.fill("#input", "And of")

    reload(page)

    expect(page.locator("#input")).to_have_value("And of")
    expect(page.get_by_label("Edited text")).to_have_value("Half an edit")
    expect(page.get_by_label("Word")).to_have_value("London")
    expect(setting(page, "system")).to_have_value("Be brief.")
    expect(setting(page, "max_tokens")).to_have_value("12")
    expect(setting(page, "truncation")).to_be_checked()
    press(page, "Cancel")
    assert texts(page) == before


def test_a_reload_in_the_middle_of_a_reply_keeps_its_text(page):
    configure(page, max_tokens=2000)
    page.get_by_label("Completion").check()
    page.fill("#input", "1, 2, 3, 4,")
    page.click("#send")
    expect(page.locator(".token").nth(5)).to_be_attached()

    reload(page)

    assert settled(page).startswith(" 5, 6,")
    expect(page.locator(".ending")).to_have_text("Stopped")


def test_a_pick_in_an_earlier_reply_is_a_branch(token_page):
    page = token_page
    say(page, ASKED)
    say(page, "And of Spain?")
    before = texts(page)

    pick(page, page.locator(".token").nth(1))
    settled(page)
    branch = texts(page)
    assert len(branch) == 2 and branch[1] != before[1]

    press(page, "Previous branch")
    assert texts(page) == before
    expect(named(page, "Previous branch")).to_be_focused()
    reload(page)
    assert texts(page) == before
    press(page, "Next branch")
    assert texts(page) == branch


def test_edits_and_regenerating_are_branches_and_the_model_sees_only_one(page):
    bodies = sent_by(page)
    say(page, ASKED)
    press(page, "Regenerate")
    expect(page.locator(".assistant .stepper")).to_contain_text("2/2")
    edit(page, page.locator(".assistant"), "It is Lyon.")
    say(page, "Sure?")
    assert contents(bodies[-1]) == [ASKED, "It is Lyon.", "Sure?"]
    before = texts(page)

    edit(page, page.locator(".user").first, "Name a fruit.")
    assert contents(bodies[-1]) == ["Name a fruit."]
    press(page, "Previous branch")
    assert texts(page) == before


def test_regenerating_a_completion_runs_its_new_prompt(page, model):
    complete(page, MONTHS)
    page.fill("#input", "Monday, Tuesday,")

    expected = model.generate("Monday, Tuesday,", temperature=0, max_tokens=12).text
    assert press(page, "Regenerate") == expected
    assert press(page, "Previous branch").startswith(" May")
    expect(page.locator("#input")).to_have_value(MONTHS)


def test_conversations_are_listed_renamed_deleted_and_moved_to_another_browser(page, visit, url):
    say(page, ASKED)
    first = texts(page)
    press(page, "New conversation")
    say(page, "Name a fruit.")
    press(page, "Rename")
    page.keyboard.type("<b>Fruit</b>\n")
    expect(titles(page)).to_have_text(["<b>Fruit</b>", ASKED])

    press(page, "Delete")
    expect(titles(page)).to_have_text([ASKED])
    assert texts(page) == first
    press(page, "Undo")
    expect(titles(page)).to_have_count(2)

    page.fill("#key", "s3cret")
    with page.expect_download() as download:
        press(page, "Export all")
    content = download.value.path().read_bytes()
    assert b"s3cret" not in content
    other = visit(url)
    for _ in range(2):  # the second time adds nothing
        upload(other, content)
        expect(other.locator(".notice")).to_contain_text("Imported 2 conversations")
        press(other, "Dismiss")
    expect(titles(other)).to_have_text(["<b>Fruit</b>", ASKED])
    press(other, ASKED)
    expect(other.locator(".bubble")).to_have_text(ASKED)
    assert texts(other) == first


def test_two_tabs_lose_none_of_each_others_turns(page, url):
    say(page, ASKED)
    other = page.context.new_page()
    other.goto(url)
    expect(other.locator(".turn")).to_have_count(2)

    say(other, "And of Spain?")
    expect(page.locator(".assistant").nth(1)).to_contain_text("Madrid")
    say(page, "And of Italy?")
    expect(other.locator(".assistant").nth(2)).to_contain_text("Rome")


@pytest.mark.parametrize("way", ["database", "file"])
def test_the_first_stored_form_opens(page, url, way):
    if way == "file":
        upload(page, b"\xef\xbb\xbf" + FIRST_VERSION.read_bytes())
    else:
        page.goto(f"{url}/health")
        page.evaluate(FILL_FIRST_DATABASE, json.loads(FIRST_VERSION.read_text())["conversations"])
        page.goto(url)

    named(page, "Months").click()
    expect(page.locator(".assistant > p")).to_have_text(f"{MONTHS} May,")
    named(page, "Weather").click()
    expect(page.locator("#input")).to_have_value("And in Lima?")
    expect(page.locator(".call")).to_contain_text('"city": "Oslo"')
    expect(page.locator(".reasoning").first).to_be_visible()
    expect(page.get_by_label("Word")).to_have_value("umbrella")
    expect(page.locator(".assistant strong")).to_have_text("Snow")
    assert press(page, "Previous branch") == "It snows"
    press(page, "Details")
    expect(page.locator(".figures")).to_contain_text("1234")

    bodies = sent_by(page)
    page.click("#send")
    assert settled(page) and page.locator(".notice.error").count() == 0
    roles = [message["role"] for message in bodies[0]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


def test_a_file_that_cannot_be_imported_is_explained(page):
    sample = FIRST_VERSION.read_text()
    for content, reason in [
        (sample[:200], "not JSON"),
        ("[]", "not exported from this playground"),
        (sample.replace('"version": 1', '"version": 99'), "needs a newer sayso"),
        (sample.replace('"tokens"', '"other"'), "conversations.0.turns.1.reply is missing"),
        (sample.replace('"parent": null', '"parent": "t2"'), "do not form a tree"),
    ]:
        upload(page, content.encode())
        expect(page.locator(".notice.error")).to_contain_text(reason)
    expect(titles(page)).to_have_text(["New chat"])
