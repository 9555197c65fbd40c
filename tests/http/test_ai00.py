import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai import OpenAI

from sayso.dialects.ai00.generate import _Trimmer
from sayso.dialects.ai00.options import ChatBody, CompletionBody
from sayso.sampling.feedback import GenerousMirostat
from sayso.sampling.filters import TopK, TopP, Typical
from sayso.sampling.penalties import DecayingPenalty
from sayso.sampling.reshaping import Temperature
from tests.support.data import MONTHS
from tests.support.serving import events, ok, text, warning_codes

GREEDY = {"temperature": 0, "max_tokens": 4}


def test_a_completion_in_ai00s_shape_that_the_openai_sdk_reads(http, url):
    body = GREEDY | {"prompt": ["January, February,", " March, April,"]}
    reply = ok(http.post("/api/oai/completions", json=body))
    chunks = events(http.post("/api/oai/v1/completions", json=body | {"stream": True}))
    with OpenAI(base_url=f"{url}/api/oai", api_key="none") as client:
        read = client.completions.create(model="m", prompt=MONTHS, **GREEDY)
        pieces = client.completions.create(model="m", prompt=MONTHS, stream=True, **GREEDY)
        streamed = "".join(piece.choices[0].text for piece in pieces)
        assert [model.id for model in client.models.list()] == [reply["model"]]

    assert text(reply) == read.choices[0].text == streamed == " May, June,"
    assert [reply["usage"][key] for key in ("prompt", "completion", "total")] == [8, 4, 12]
    assert read.usage.total_tokens == 12 and reply["usage"]["duration"].keys() == {"secs", "nanos"}
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == streamed
    assert (chunks[-1]["object"], chunks[-1]["choices"][0]["delta"]) == (
        "text_completion.chunk",
        {},
    )


def test_a_chat_is_trimmed_alike_whether_streamed_or_not(http):
    body = {"messages": {"role": "user", "content": "Hi"}, "guided_choice": ["  Oh  hello \n"]}
    [choice] = ok(http.post("/api/oai/chat/completions", json=body))["choices"]
    deltas = [
        c["choices"][0]["delta"]
        for c in events(http.post("/api/oai/chat/completions", json=body | {"stream": True}))
    ]

    assert choice["message"] == {"role": "Assistant", "content": "Oh  hello"}
    assert (deltas[0], deltas[-1]) == ({"role": "Assistant"}, {})
    assert "".join(delta["content"] for delta in deltas[1:-1]) == "Oh  hello"


@given(st.lists(st.text(" \nab", max_size=3)))
def test_pieces_are_trimmed_as_their_whole_is(pieces):
    assert "".join(map(_Trimmer().feed, pieces)) == "".join(pieces).strip()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "User: Hi\n{role}\n\nObservation: <|im_end|>\n\nAssistant:"),
        (
            {"names": {"user": "Ann", "Assistant": "Bot"}},
            "Ann: Hi\n{role}\n\nObservation: <|im_end|>\n\nBot:",
        ),
        (
            {"template": {"record": "[{role}]{content}", "prefix": "{user}?", "sep": "|"}},
            "[User]Hi\n{role}|[Observation]<|im_end|>|User?",
        ),
    ],
)
def test_the_prompt_of_a_chat(loaded, fields, expected):
    messages = [
        {"role": "User", "content": " Hi\n\n \n{role} "},
        {"role": "tool", "content": "<|im_end|>"},
    ]
    [prompt] = ChatBody.read({"messages": messages} | fields).generation(loaded).prompt

    assert loaded.vocabulary.decode(prompt.tokens) == expected
    assert loaded.vocabulary.controls.isdisjoint(prompt.tokens)


@pytest.mark.parametrize(
    ("fields", "penalized", "rest"),
    [
        ({}, True, [TopP(0.5), TopK(128)]),
        (
            {"top_k": 1, "sampler": {"type": "Nucleus", "top_p": 0.8, "temperature": 2}},
            True,
            [TopP(0.8), TopK(128), Temperature(2)],
        ),
        (
            {"sampler_override": {"type": "Typical", "tau": 0.4, "top_k": 9}},
            True,
            [Typical(0.4, most=9), TopK(9)],
        ),
        (
            {"sampler": {"type": "Mirostat", "learning_rate": 0.2}},
            False,
            [GenerousMirostat(3, 0.2)],
        ),
    ],
)
def test_the_sampler_object(loaded, fields, penalized, rest):
    generation = CompletionBody.read(fields).generation(loaded)
    stages = generation.sampling.stages

    assert isinstance(stages[0], DecayingPenalty) == penalized
    assert (list(stages[penalized:]), generation.warnings) == (rest, ())


def test_a_bnf_schema_ends_as_soon_as_it_can(http, model):
    def complete(schema, **fields):
        return ok(
            http.post("/api/oai/completions", json={"prompt": "Go", "bnf_schema": schema} | fields)
        )

    assert re.fullmatch(
        r"(up|down) \d{1,3}\.", text(complete('start ::= ("up" | "down") " " #"[0-9]{1,3}" ".";'))
    )
    shortest = complete('start ::= "a"+;', bias={model.tokenize("a")[0]: 50})
    assert (text(shortest), shortest["choices"][0]["finish_reason"]) == ("a", "stop")


def test_chooses_ranks_by_mean_surprise(http, model):
    def surprise(context, choice):
        ids = model.tokenize(choice)
        [scored] = model.generate(context + ids, max_tokens=0, prompt_logprobs=0).choices
        return -sum(score.logprob for score in scored.prompt_scores[-len(ids) :])

    body = {"input": MONTHS, "choices": ["", " banana split", " May, June"]}
    plain, calibrated = (
        ok(http.post("/api/oai/chooses", json=body | {"calibrate": c}))["data"]
        for c in (False, True)
    )

    assert [(each["index"], each["rank"]) for each in plain] == [(2, 0), (1, 1), (0, 2)]
    mean = surprise(model.tokenize(MONTHS), " May, June") / 3
    assert (plain[0]["perplexity"], plain[2]["perplexity"]) == (pytest.approx(mean), None)
    assert calibrated[0]["perplexity"] == pytest.approx(mean - surprise([1], " May, June") / 4)


def test_embeddings(http, model):
    reply = ok(http.post("/api/oai/embeddings", json={"input": ["A ", "fox"], "embed_layer": 0}))

    assert [item["embedding"] for item in reply["data"]] == model.embed("A fox").tolist()
    assert (reply["usage"]["prompt"], warning_codes(reply)) == (2, [])


@pytest.mark.parametrize("route", ["completions", "chat/completions", "chooses", "embeddings"])
def test_only_the_default_state_is_served(quick_http, tmp_path, route):
    body = {"prompt": "a", "messages": [], "input": "a", "choices": ["b"], "max_tokens": 1}
    zeros = "00000000-0000-0000-0000-000000000000"
    ok(quick_http.post(f"/api/oai/{route}", json=body | {"state": zeros}))

    for state in (
        zeros.replace("0", "1"),
        {"name": "x", "id": zeros, "path": str(tmp_path / "state")},
    ):
        response = quick_http.post(f"/api/oai/{route}", json=body | {"state": state})
        assert (response.status_code, response.json()["error"]["param"]) == (400, "state")
