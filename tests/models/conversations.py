"""Chats to render with published templates, and texts to embed."""

import hashlib
import re

from tests.support.data import STORY, TOOLS

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

_SYSTEM = {"role": "system", "content": "Be brief.\n"}
_ASK = {"role": "user", "content": ' Is it < 5° & "wet" in Tromsø?'}
_ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes. "}
_CALL = {"name": "weather", "arguments": {"city": "Tromsø <N>", "days": [1, 2.5, None]}}
_CALLED = [
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call12345", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "content": '{"sky": "grå"}', "tool_call_id": "call12345"},
]
CHATS = {
    "question": {"messages": [_ASK]},
    "system": {"messages": [_SYSTEM, _ASK]},
    "turns": {"messages": [_ASK, _ANSWER, _ASK]},
    "finished": {"messages": [_ASK, _ANSWER], "add_generation_prompt": False},
    "continued": {
        "messages": [_ASK, _ANSWER | {"content": "It is "}],
        "continue_final_message": True,
    },
    "unthinking": {"messages": [_ASK], "chat_template_kwargs": {"enable_thinking": False}},
    "tools": {"messages": [_ASK], "tools": TOOLS},
    "tool result": {"messages": [_SYSTEM, _ASK, *_CALLED], "tools": TOOLS},
}

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A fox.", "Café owners in 北京 charged $4.50, didn't they? 🦊", STORY * 4]


def fingerprint(prompt):
    """Some templates write the day's date."""
    undated = re.sub(r"Today Date: \d\d \w+ \d{4}", "Today Date:", prompt)
    return hashlib.sha256(undated.encode()).hexdigest()[:12]
