"""Showing the model an image."""

import pytest
from playwright.sync_api import expect

from sayso.loading.load import LoadSettings, load_model
from tests.browser.driving import configure, contents, named, say, sent_by
from tests.models.vision import files
from tests.support.pictures import asking, blotches, data_url, file_of, in_base64
from tests.support.serving import serving


@pytest.fixture
def seeing_page(visit, tmp_path):
    loaded = load_model(files.write_folder(tmp_path, "smolvlm"), LoadSettings(threads=1))
    with serving(loaded) as url:
        page = visit(url)
        expect(page.locator("#model option")).to_have_count(1)
        configure(page, temperature=0, max_tokens=6)
        yield page
    loaded.engine.close()


def choose(page, *pictures):
    chosen = [{"name": "a.png", "mimeType": "image/png", "buffer": file_of(p)} for p in pictures]
    with page.expect_file_chooser() as chooser:
        named(page, "Add an image").click()
    chooser.value.set_files(chosen)
    expect(page.locator("#attached img")).to_have_count(len(pictures))


def test_an_image_is_sent_shown_and_kept(seeing_page):
    page, bodies = seeing_page, sent_by(seeing_page)
    choose(page, blotches(1), blotches(2))
    page.get_by_label("Remove image 1").click()
    say(page, "What?")
    expect(page.locator("#attached")).to_be_hidden()
    expect(named(page, "Regenerate")).to_have_count(1)
    page.reload()
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", blotches().width)
    say(page, "And?")

    assert contents(bodies[0]) == [asking(blotches(2), "What?")["content"]]
    assert contents(bodies[1])[::2] == [*contents(bodies[0]), "And?"]


@pytest.mark.parametrize("how", ["paste", "drop"])
def test_an_image_is_pasted_or_dropped_and_another_file_is_refused(seeing_page, how):
    seeing_page.locator("#input").evaluate(
        """(input, [how, encoded]) => {
            const carried = new DataTransfer();
            const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
            carried.items.add(new File([bytes], "a.png", { type: "image/png" }));
            carried.items.add(new File(["a"], "b.pdf", { type: "application/pdf" }));
            const options = { bubbles: true, clipboardData: carried, dataTransfer: carried };
            input.dispatchEvent(new (how === "paste" ? ClipboardEvent : DragEvent)(how, options));
        }""",
        [how, in_base64(blotches())],
    )

    expect(seeing_page.locator("#attached img")).to_have_attribute("src", data_url(blotches()))
    expect(seeing_page.locator("#notices")).to_contain_text("b.pdf was not added")


def test_a_model_that_cannot_see_says_so_and_the_chat_goes_on(page):
    choose(page, blotches())
    say(page, "What?")
    expect(page.locator("#notices")).to_contain_text("cannot see images")

    assert say(page, "Hello")
