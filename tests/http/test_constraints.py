import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pydantic
import pytest

from sayso.sampling import constraint
from tests.support.data import QUESTION
from tests.support.gate import gated
from tests.support.serving import joined, text, warning_codes

PET = {
    "type": "object",
    "properties": {"species": {"enum": ["cat", "dog"]}, "lives_indoors": {"type": "boolean"}},
    "required": ["species", "lives_indoors"],
    "additionalProperties": False,
}
PET_TEXT = r'\{"species": "(cat|dog)", "lives_indoors": (true|false)\}'
CLOTHES = ["skirt", "dress", "pen", "jacket", "j"]
WILD = {"temperature": 2, "seed": 1, "n": 4, "max_tokens": 40}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": PET}}}, PET_TEXT),
        ({"response_format": {"type": "json_object", "schema": PET}}, PET_TEXT),
        ({"structured_outputs": {"json": PET}}, PET_TEXT),
        ({"guided_json": json.dumps(PET)}, PET_TEXT),
        ({"json_schema": PET}, PET_TEXT),
        ({"structured_outputs": {"choice": CLOTHES}}, "|".join(CLOTHES)),
        ({"guided_choice": ['a "b"\n', "語\\"]}, r'a "b"\n|語\\'),
        ({"structured_outputs": {"regex": r"(New\ York|St\.\ Ives)"}}, r"New York|St\. Ives"),
        ({"guided_regex": "[0-9]{3}/[0-9]{2}"}, "[0-9]{3}/[0-9]{2}"),
        ({"grammar": 'root ::= ("up" | "down") " " [0-9]{1,3}'}, "(up|down) [0-9]{1,3}"),
        ({"guided_grammar": 'start: "x" ("y" | "z")'}, "x[yz]"),
        ({"structured_outputs": {"grammar": 'root ::= "(" root ")" | "."'}}, r"\(*\.\)*"),
    ],
    ids=lambda value: str(value)[:45] if isinstance(value, dict) else "",
)
def test_every_spelling_of_a_constraint_holds(complete, fields, pattern):
    reply = complete(**WILD | fields)

    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch(pattern, choice["text"])


def test_json_object(chat):
    [choice] = chat(
        response_format={"type": "json_object"}, logit_bias={109: 8}, max_tokens=60
    ).choices

    assert isinstance(json.loads(choice.message.content), dict)


def test_the_sdk_parses_a_model(client):
    class Collar(pydantic.BaseModel):
        colour: Literal["red", "blue"]

    class Pet(pydantic.BaseModel):
        indoors: bool
        collar: Collar | None

    reply = client.chat.completions.parse(model="m", messages=QUESTION, response_format=Pet, seed=1)

    assert isinstance(reply.choices[0].message.parsed, Pet)


def test_a_choice_that_is_a_prefix_of_another_can_be_either(complete, model):
    [j], end = model.tokenize("j"), 2
    fields = {"guided_choice": CLOTHES, "top_p": 0.1, "temperature": 1}

    assert text(complete(**fields, logit_bias={j: 100, end: 100})) == "j"
    assert text(complete(**fields, logit_bias={j: 100, end: -100})) == "jacket"


def test_a_stream_and_its_logprobs_equal_the_plain_reply_and_the_raw_model(complete, model):
    fields = WILD | {"guided_json": PET, "logprobs": 1, "return_token_ids": True}
    plain, chunks = complete(**fields), complete(**fields, stream=True)
    last = plain["choices"][3]
    scored = complete(
        last["prompt_token_ids"] + last["token_ids"], echo=True, logprobs=1, max_tokens=0
    )

    assert [joined(chunks, index) for index in range(4)] == [c["text"] for c in plain["choices"]]
    assert (
        scored["choices"][0]["logprobs"]["token_logprobs"][8:] == last["logprobs"]["token_logprobs"]
    )


def test_forced_tokens_are_computed_together(complete, loaded):
    with gated(loaded) as gate:
        gate.open()
        reply = complete(guided_json=PET, max_tokens=40)

    assert reply["sayso"]["stops"] == [{"cause": "constraint_complete"}]
    assert len(gate.steps) <= reply["usage"]["completion_tokens"] / 2


@pytest.mark.parametrize(
    ("fields", "expected", "reason"),
    [
        ({"max_tokens": 2}, "one two", "length"),
        ({"stop": "wo"}, "one t", "length"),
        ({"stop": "ree"}, "one two th", "stop"),
        ({"stop": " three"}, "one two", "length"),
    ],
)
def test_stop_is_the_finish_reason_only_if_the_text_matches(complete, fields, expected, reason):
    reply = complete(guided_regex="one two th(ree)?", logit_bias={2: -100}, **fields)

    assert (text(reply), reply["choices"][0]["finish_reason"]) == (expected, reason)
    interrupted = reason == "length" and "stop" in fields
    assert warning_codes(reply) == ["constraint_interrupted"] * interrupted


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "(a"},
        {"guided_regex": "(?=a)b"},
        {"guided_choice": []},
        {"guided_json": {"type": "array", "uniqueItems": True}},
        {"guided_json": {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}},
        {"guided_json": {"type": "integer", "minimum": 5, "maximum": 4}},
        {"guided_json": "{not json"},
        {"guided_json": {"enum": ["x" * 600_000]}},
        {"grammar": "root ::= missing"},
        {"grammar": "start: ("},
        {"response_format": {"type": "json_schema"}},
        {"structured_outputs": {"structural_tag": "x"}},
        {"guided_regex": "a", "guided_choice": ["a"]},
    ],
    ids=lambda fields: str(fields)[:60],
)
def test_a_constraint_that_cannot_be_enforced_is_a_400_before_the_stream(http, fields):
    response = http.post("/v1/completions", json={"prompt": "a", "stream": True} | fields)

    assert response.status_code == 400
    assert response.json()["error"]["param"].partition(".")[0] in {*fields, "structural_tag"}


def test_a_ref_is_never_fetched(http):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        schema = {"$ref": f"http://127.0.0.1:{ours.getsockname()[1]}/schema.json"}
        assert http.post("/v1/completions", json={"guided_json": schema}).status_code == 400

        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_a_slow_compilation_stalls_nobody(complete, monkeypatch):
    compiling, finish, matcher = threading.Event(), threading.Event(), constraint.LLMatcher

    def slow_for_one_grammar(trie, grammar, **settings):
        if "slow" in grammar:
            compiling.set()
            assert finish.wait(60)
        return matcher(trie, grammar, **settings)

    monkeypatch.setattr(constraint, "LLMatcher", slow_for_one_grammar)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(complete, guided_regex="slow")
        assert compiling.wait(60)
        assert text(complete(guided_regex="quick")) == "quick"
        finish.set()
        assert text(slow.result()) == "slow"
