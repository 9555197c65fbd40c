"""Runs the Python in docs/recipes.md, with only the servers' addresses changed."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/recipes.md"


def read_recipes():
    """Each block of Python, with the heading above it."""
    heading = None
    pattern = r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```"
    for title, language, code in re.findall(pattern, PAGE.read_text("utf-8"), re.M | re.S):
        heading = title or heading
        if language == "python":
            yield heading, code


def close_but_not_equal(scores, tolerance):
    return 0 < abs(scores["q8_0"] / scores["bf16"] - 1) < tolerance


# What must hold of each recipe's variables once it has run.
OUTCOMES = {
    "With lm-evaluation-harness": ("perplexity", lambda value: close_but_not_equal(value, 0.2)),
    "With HELM": ("logprob", lambda value: close_but_not_equal(value, 0.05)),
    "Structured output": ("person", lambda p: (p.name, p.age, p.pet) == ("Ada", 36, "cat")),
    "One of a list": ("word", lambda value: value == " jacket"),
    "Tools": ("answer", lambda value: "17 degrees" in value),
    "With openai-agents": ("answer", lambda value: "17 degrees" in value),
    "With pydantic-ai": ("capital", lambda value: value.city == "Paris"),
}


def test_every_recipe_has_an_outcome():
    assert [heading for heading, _ in read_recipes()] == list(OUTCOMES)


@pytest.mark.parametrize("heading", OUTCOMES)
def test_a_recipe_does_what_it_says(heading, serve):
    arguments = {"8000": (), "8001": ("--quantize", "none")}
    code = re.sub(
        r"http://127\.0\.0\.1:(\d+)",
        lambda address: serve(*arguments[address[1]]),
        dict(read_recipes())[heading],
    )
    variables = {"__name__": "__main__"}
    exec(compile(code, f"{PAGE.name}: {heading}", "exec"), variables)

    name, holds = OUTCOMES[heading]
    assert holds(variables[name]), variables[name]
