import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.prompts.tools import HERMES, LLAMA3, MISTRAL
from sayso.text.reply_parser import ReplyParser

FORMATS = [HERMES, LLAMA3, MISTRAL]
MARKUP = ["<think>", "</think>", "<tool_call>", "[TOOL_CALLS]", '{"name": "f", "arguments": ']
soup = st.lists(st.sampled_from([*MARKUP, *'<{}"\\ \na', "</", '{"na'])).map("".join)
awkward = st.text('{}"\\a\n語') | st.sampled_from(MARKUP)


def parse(pieces, thinking="possible", format=None):
    parser = ReplyParser(thinking, format)
    results = [parser.feed(piece) for piece in pieces] + [parser.feed("", final=True)]
    calls = {}
    for number, name, arguments in (part for result in results for part in result.calls):
        assert (name is None) == (number in calls)
        calls.setdefault(number, [name, ""])[1] += arguments
    return (
        "".join(r.reasoning for r in results),
        "".join(r.content for r in results),
        list(calls.values()),
    )


@given(
    soup,
    st.lists(st.integers(0, 80)),
    st.sampled_from(["open", "possible", "no"]),
    st.sampled_from([*FORMATS, None]),
)
def test_any_split_of_any_text_gives_the_same_result(text, cuts, thinking, format):
    cuts.sort()
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    assert (
        parse(pieces, thinking, format)
        == parse(text, thinking, format)
        == parse([text], thinking, format)
    )


@given(
    st.sampled_from(FORMATS),
    st.lists(st.dictionaries(awkward, awkward | st.just({"a": [{}]})), min_size=1, max_size=3),
)
def test_calls_come_back_as_they_were_written(format, all_arguments):
    all_arguments = all_arguments[: 1 if format.between is None else None]
    written = [json.dumps({"name": 'f"', format.arguments_key: item}) for item in all_arguments]
    text = format.before + (format.between or "").join(written) + format.after

    expected = [['f"', json.dumps(item)] for item in all_arguments]
    assert parse("<think>\nHm.\n</think>\n\n" + text, format=format) == ("Hm.", "", expected)


@pytest.mark.parametrize(
    ("text", "thinking", "expected"),
    [
        ("<think>\na\n\nb\n</think>\n\n c ", "possible", ("a\n\nb", " c ")),
        ("a</think>c", "open", ("a", "c")),
        ("<think>cut off", "possible", ("cut off", "")),
        (" a <think>b</think>", "possible", ("", " a <think>b</think>")),
        ("<thin", "possible", ("", "<thin")),
        ("<think>a</think>", "no", ("", "<think>a</think>")),
    ],
)
def test_reasoning(text, thinking, expected):
    assert parse(text, thinking)[:2] == expected


def test_text_before_a_call_is_content():
    call = '{"name": "f", "arguments": {}}'

    assert parse(f"Sure.\n<tool_call>\n{call}", format=HERMES) == ("", "Sure.", [["f", "{}"]])
    assert parse(f"Like {call}", format=LLAMA3) == ("", f"Like {call}", [])
