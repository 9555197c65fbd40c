"""Real Chromium: the one that CHROMIUM names, or else the one on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driving import configure

OFFLINE = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "These tests need chromium on PATH, or its path in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """A page that fails the test if it throws, or asks anything of another origin."""
    contexts, problems = [], []

    def visit(url, **options):
        contexts.append(
            browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        )
        page = contexts[-1].new_page()
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(f"{url}/") or problems.append(r.url))
        page.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
        page.goto(url)
        expect(page.locator("body")).to_have_js_property("inert", False)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def page(visit, url):
    page = visit(url)
    expect(page.locator("#model option")).to_have_count(1)
    configure(page, temperature=0, max_tokens=12)
    return page


@pytest.fixture
def token_page(page):
    page.get_by_label("Tokens", exact=True).check()
    return page
