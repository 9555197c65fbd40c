"""What a user does on the page, and what they see."""

from playwright.sync_api import expect

from tests.support.data import QUESTION

ASKED = QUESTION[0]["content"]
PHONE = {"viewport": {"width": 360, "height": 640}}


def setting(page, name):
    return page.locator(f"#settings [name={name}]")


def configure(page, **values):
    covers = page.locator("#settings").is_hidden()
    if covers:
        page.click("#toggle-settings")
    for name, value in values.items():
        if name in ("constraint", "reasoning_effort"):
            setting(page, name).select_option(value)
        elif isinstance(value, bool):
            setting(page, name).set_checked(value)
        else:
            setting(page, name).fill(str(value))
    if covers:
        page.click("#toggle-settings")


def settled(page):
    """The text of the last reply, once no request is running."""
    expect(page.locator("#transcript")).to_have_attribute("aria-busy", "false")
    return page.evaluate("""() => {
        const last = [...document.querySelectorAll(".assistant")].at(-1);
        const parts = last?.querySelectorAll(".token, :scope > div > .markdown :is(p, pre, li)");
        return [...(parts ?? [])].map((part) => part.textContent).join("");
    }""")


def say(page, text):
    page.fill("#input", text)
    page.click("#send")
    return settled(page)


def complete(page, text):
    page.get_by_label("Completion").check()
    return say(page, text)


def named(place, label):
    return place.get_by_role("button", name=label, exact=True)


def press(page, label):
    named(page, label).last.click()
    return settled(page)


def pick(page, token):
    """Replaces a token by its first rival, whose text is returned."""
    token.click()
    other = page.locator("[role=menuitem]:not(.drawn)").first
    name = other.locator("span").first.text_content().replace("·", " ").replace("↵", "\n")
    other.click()
    expect(page.locator(".picked")).to_have_count(1)
    return name


def edit(page, turn, text):
    named(turn, "Edit").click()
    page.get_by_label("Edited text").fill(text)
    page.keyboard.press("Control+Enter")
    return settled(page)


def copied(page, label):
    named(page, label).last.click()
    expect(named(page, "Copied")).not_to_have_count(0)
    return page.evaluate("navigator.clipboard.readText()")


def texts(page):
    """Of each turn that is shown."""
    return page.locator(".turn > :first-child").all_inner_texts()


def sent_by(page):
    """A list that gets the body of each request to generate."""
    bodies = []
    page.on("request", lambda r: r.url.endswith("completions") and bodies.append(r.post_data_json))
    return bodies


def contents(body):
    return [message["content"] for message in body["messages"]]
