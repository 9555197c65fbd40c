"""The page at /docs."""

import json
import subprocess

import pytest

# The words that lie on more than one line. Prose may break after a hyphen, and code may not.
BROKEN_WORDS = r"""() => {
    const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, range = new Range();
        const pattern = node.parentElement.matches(":not(small) > code") ? /\S+/g : /\w+/g;
        for (const { 0: word, index } of node.data.matchAll(pattern)) {
            range.setStart(node, index);
            range.setEnd(node, index + word.length);
            const lines = new Set([...range.getClientRects()].map(({ top }) => top));
            if (lines.size > 1) broken.push(word);
        }
    }
    return broken;
}"""


@pytest.mark.parametrize("width", [360, 1280])
def test_no_name_is_broken_and_nothing_is_too_wide(visit, url, width):
    page = visit(url, viewport={"width": width, "height": 640})
    page.goto(f"{url}/docs")
    page.locator("details").evaluate_all("all => all.forEach((each) => each.open = true)")

    assert page.evaluate(BROKEN_WORDS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_first_example_runs_as_it_is_shown(page):
    page.get_by_role("link", name="API").click()
    command = page.locator("body > pre").inner_text()

    reply = json.loads(subprocess.check_output(["bash", "-c", f"{command} -s"]))
    assert "blue" in reply["choices"][0]["message"]["content"]
