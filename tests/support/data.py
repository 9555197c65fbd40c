"""Texts for prompts, and the public test data that is kept beside the checkout."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"

MONTHS = "January, February, March, April,"
# Each token of its answer wins by more than a nat, so every instruction set gives the same one.
QUESTION = [{"role": "user", "content": "Name the capital of France."}]
STORY = (
    "The lighthouse keeper climbed the stairs each evening, counted the ships, and wrote their "
    "names in a book that nobody else had ever read. One night the lamp failed, and he carried a "
    "candle to the top, where the wind was waiting for him. "
)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is not beside this checkout")
    return SHARED / name


def long_text(sentences):
    return "".join(f"On day {day * 7}: {STORY}" for day in range(sentences))


WEATHER_QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
_CITY = {"type": "string", "enum": ["Oslo", "Lima"], "description": "A city."}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Get the weather in a city.",
            "parameters": {"type": "object", "properties": {"city": _CITY}, "required": ["city"]},
        },
    },
    {
        "type": "function",
        "function": {
            "name": "clock",
            "description": "Tell the time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
