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
    return "".join(f"On day {day * 7}: {STORY}" for day in range(sentences)).rstrip()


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
ANTHROPIC_TOOLS = [
    {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
    for each in (tool["function"] for tool in TOOLS)
]

# One value under each back end's name for it, as SillyTavern sends to all of them.
SILLY_TAVERN = {
    "prompt": MONTHS,
    **dict.fromkeys(("max_tokens", "max_new_tokens", "n_predict", "num_predict"), 4),
    **dict.fromkeys(("rep_pen", "repetition_penalty", "repeat_penalty"), 1.1),
    **dict.fromkeys(("rep_pen_range", "repetition_penalty_range", "repeat_last_n"), 0),
    **dict.fromkeys(("typical", "typical_p", "tfs", "tfs_z", "top_k", "rep_pen_slope"), 1),
    **dict.fromkeys(("stop", "stopping_strings"), tuple(f"\n{name}:" for name in "ABCDEF")),
    **dict.fromkeys(("seed", "sampler_seed"), -1),
    **dict.fromkeys(("mirostat", "mirostat_mode", "skew", "min_tokens", "max_tokens_second"), 0),
    **dict.fromkeys(("ban_eos_token", "ignore_eos"), False),
    **dict.fromkeys(("grammar", "grammar_string", "custom_token_bans", "negative_prompt"), ""),
    **dict.fromkeys(("truncation_length", "num_ctx"), 2048),
    **dict.fromkeys(("add_bos_token", "skip_special_tokens"), True),
    "api_type": "koboldcpp",
    "api_server": "http://127.0.0.1:5001",
    "temperature": 0.7,
    "guidance_scale": 1,
    "dry_penalty_last_n": 0,
    "dry_sequence_breakers": '["\\n", ":"]',
}
