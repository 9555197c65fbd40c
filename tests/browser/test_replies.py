"""How a reply is shown: Markdown, reasoning, calls, and the wait for it."""

import json

from playwright.sync_api import expect

from sayso.loading.load import LoadSettings, load_model
from tests.browser.driving import (
    ASKED,
    configure,
    copied,
    edit,
    named,
    press,
    say,
    sent_by,
    settled,
)
from tests.support.data import TOOLS, WEATHER_QUESTION, long_text
from tests.support.gate import gated
from tests.support.serving import serving

CODE = 'if a < b and "<b>" in c:\n    print("&amp; $x$")'
MARKDOWN = f"""# Title
Some **bold** text, `x < y`, $5 or $10, and \\(a^2\\).

| a | b |
|---|---|
| 1 | [link](https://example.com/) |

- one
  ```python
  {CODE.replace(chr(10), chr(10) + "  ")}
  ```

$$
\\frac{{1}}{{2}}
$$
"""
HTML = [
    "<script>document.title = 'ran'</script>",
    "<img src=x onerror=\"document.title = 'ran'\">",
    "a <code> <style>body { display: none }</style> b",
    "<a href=x>List<T></a> <!-- a comment --> <input autofocus>",
]
THINKING_TEMPLATE = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
<think>
{% endif %}"""


def test_markdown_is_rendered_and_code_is_copied_exactly(page):
    say(page, ASKED)
    reply = page.locator(".assistant")
    edit(page, reply, MARKDOWN)

    expect(reply.locator("h1")).to_have_text("Title")
    expect(reply.locator("p")).to_contain_text("Some bold text, x < y, $5 or $10, and")
    expect(reply.locator("td a")).to_have_attribute("rel", "noopener noreferrer")
    expect(reply.locator("math msup, math mfrac")).to_have_count(2)
    expect(reply.locator(".hljs-keyword").first).to_have_text("if")
    assert copied(page, "Copy code") == CODE
    assert copied(page, "Copy") == MARKDOWN

    page.get_by_label("Tokens", exact=True).check()
    assert reply.locator("> p").text_content() == MARKDOWN


def test_a_models_text_stays_text_and_fetches_nothing(page):
    say(page, ASKED)
    reply = page.locator(".assistant")
    links = "![picture](web/icon.svg) [run](javascript:alert(1)) $\\href{javascript:alert(1)}{x}$"
    edit(page, reply, "\n\n".join([*HTML, links, "```<b>x\n```"]))

    assert reply.locator("p").all_text_contents()[: len(HTML)] == HTML
    assert reply.locator("script, img, style, input, b").count() == 0
    expect(reply.locator("[href]")).to_have_text(["picture"])
    assert "ran" not in page.title().replace("France", "")

    edit(page, reply, ">" * 20_000 + " deep")
    expect(reply).to_contain_text("deep")


def test_reasoning_is_folded_and_goes_back_with_the_history(visit, smollm_folder, tmp_path):
    (template := tmp_path / "thinking.jinja").write_text(THINKING_TEMPLATE)
    never_ends = {"logit_bias": {2: -100}}  # this model was not trained to go on after a thought
    settings = LoadSettings(
        context_size=512, chat_template=template, reasoning_budget=5, request_defaults=never_ends
    )
    loaded = load_model(smollm_folder, settings)
    with serving(loaded) as url:
        page = visit(url)
        bodies = sent_by(page)
        configure(page, temperature=0, max_tokens=3)
        assert say(page, ASKED) == ""
        configure(page, max_tokens=16)
        answer = press(page, "Continue")

        thought = page.locator(".reasoning .markdown")
        expect(thought).to_be_hidden()
        page.click(".reasoning summary")
        expect(thought).not_to_be_empty()
        reasoning = thought.inner_text()
        assert answer and "think>" not in answer + reasoning

        say(page, "Sure?")
        assert bodies[-1]["messages"][1]["reasoning_content"].split() == reasoning.split()

        page.get_by_label("Tokens", exact=True).check()
        page.locator(".token").first.click()
        expect(page.get_by_role("menuitem").first).to_be_disabled()
        page.keyboard.press("Escape")
        first = page.locator(".assistant").first.locator(".token")
        first.last.click()
        expect(page.get_by_role("menuitem").first).to_be_enabled()
    loaded.engine.close()


def test_a_tool_call_is_shown_and_its_result_goes_back(page):
    bodies = sent_by(page)
    page.get_by_text("Tools", exact=True).click()
    configure(page, tools=json.dumps(TOOLS[0]), tool_choice=True, max_tokens=80)
    say(page, WEATHER_QUESTION[0]["content"])

    call = page.locator(".call").first
    expect(call).to_contain_text("Calls weather")
    assert json.loads(call.locator("code").text_content()) == {"city": "Oslo"}

    configure(page, tool_choice=False, max_tokens=4)
    for _ in range(page.locator(".call").count()):
        expect(named(page, "Send result")).to_be_visible()
        say(page, "Snow")
    _, caller, result, *_ = bodies[-1]["messages"]
    assert result == {
        "role": "tool",
        "content": "Snow",
        "tool_call_id": caller["tool_calls"][0]["id"],
    }
    expect(page.locator(".assistant")).to_have_count(2)


def test_a_long_prompt_shows_its_progress(visit, quick):
    with serving(quick) as url, gated(quick) as gate:
        page = visit(url)
        configure(page, max_tokens=2)
        page.get_by_label("Completion").check()
        page.fill("#input", long_text(17))
        page.click("#send")
        expect(page.locator("#waiting")).to_contain_text("Reading the prompt")

        gate.advance()
        expect(page.locator("#waiting")).to_contain_text(f"{gate.steps[0][0]} of ")
        assert 0 < page.locator("#progress").evaluate("bar => bar.value") < 1
        gate.open()
        assert settled(page)
        expect(page.locator("#waiting")).to_be_hidden()
