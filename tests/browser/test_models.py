"""The list of models, and the settings that follow from a model."""

import shutil

import pytest
from playwright.sync_api import expect

from sayso.loading.catalog import CatalogSettings, open_catalog
from sayso.loading.load import LoadSettings, load_model
from tests.browser.driving import ASKED, configure, named, press, say, sent_by, setting
from tests.models import families
from tests.support.serving import serving, serving_catalog


@pytest.fixture
def listing(visit, tmp_path, tiny_folder):
    """A page of a server that has room for one of its models, and has loaded none."""
    for name in "ab":
        shutil.copytree(tiny_folder, tmp_path / name)
    families.write_gguf(tmp_path / "base.gguf", "qwen3")
    settings = CatalogSettings(folder=tmp_path, most_loaded=1)
    with serving_catalog(open_catalog([], (), LoadSettings(threads=1), settings)) as url:
        page = visit(url)
        expect(page.locator("#model option")).to_have_count(3)
        configure(page, max_tokens=3)
        yield page


def option(page, name):
    return page.locator(f"#model option[value={name}]")


def test_a_model_is_loaded_from_the_list_and_unloaded(listing):
    page, bodies = listing, sent_by(listing)
    page.click("#add-bias")
    page.get_by_label("Bias").fill("5")
    page.get_by_label("Word").fill("May")
    expect(page.locator(".bias")).to_contain_text("once the model is loaded")

    page.select_option("#model", "b")
    expect(option(page, "b")).to_have_text("b")
    expect(option(page, "a")).to_have_text("a (unloaded)")
    expect(page.locator(".bias")).to_contain_text("·May")
    say(page, ASKED)

    page.select_option("#model", "a")
    expect(option(page, "a")).to_have_text("a")
    expect(option(page, "b")).not_to_have_text("b")
    press(page, "Unload")
    expect(named(page, "Load")).to_be_visible()
    press(page, "Regenerate")
    expect(named(page, "Unload")).to_be_visible()
    assert [body["model"] for body in bodies] == ["b", "a"]


def test_the_page_follows_a_load_after_the_wait_for_it_is_stopped(may_load, listing):
    page = listing
    page.get_by_label("Completion").check()
    page.fill("#input", "a")
    page.click("#send")
    expect(page.locator("#waiting")).to_contain_text("Loading base")

    press(page, "Stop")
    may_load.set()

    expect(page.locator("#waiting")).to_be_hidden()
    expect(option(page, "base")).to_have_text("base")
    press(page, "Complete")
    expect(page.locator(".assistant")).to_have_count(1)


def test_a_model_that_cannot_load_or_chat_is_explained(listing, tmp_path):
    page = listing
    (tmp_path / "b/config.json").write_text("{")
    page.select_option("#model", "b")
    expect(page.locator(".notice.error")).to_contain_text("config.json")

    page.select_option("#model", "base")
    say(page, "a")
    press(page, "Use Completion")
    say(page, "a")
    expect(page.locator(".token")).to_have_count(3)


def test_a_blank_setting_shows_and_sends_the_servers_default(visit, tiny_folder):
    defaults = {"temperature": 0.25, "top_k": 7, "max_tokens": 2}
    loaded = load_model(tiny_folder, LoadSettings(threads=1, request_defaults=defaults))
    with serving(loaded) as url:
        page = visit(url)
        bodies = sent_by(page)
        expect(setting(page, "temperature")).to_have_attribute("placeholder", "0.25")
        configure(page, top_k=3)
        say(page, ASKED)
    loaded.engine.close()

    assert bodies[0].items() >= (defaults | {"top_k": 3}).items()
