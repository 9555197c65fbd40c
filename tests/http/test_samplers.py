"""The samplers as requests reach them. Their arithmetic is tested in tests/engine."""

import re

import pytest

import sayso
from sayso.api.prepare import start
from sayso.dialects.openai.completions import CompletionBody
from sayso.engine.run import collect
from sayso.sampling.filters import MinP, TopK
from sayso.sampling.reshaping import Temperature
from tests.support.data import MONTHS, STORY
from tests.support.serving import joined, ok, text, warning_codes

SAMPLERS = [
    {"repetition_penalty": 3, "repeat_last_n": 30, "rep_pen_slope": 0.5},
    {"presence_penalty": 4, "frequency_penalty": 2, "penalty_decay": 0.9},
    {"top_a": 2},
    {"typical_p": 0.3},
    {"tfs": 0.5},
    {"min_p": 0.5},
    {"top_n_sigma": 0.5},
    {"mirostat": 1, "mirostat_tau": 1},
    {"mirostat": 2, "mirostat_tau": 1},
    {"dynatemp_range": 0.9},
    {"smoothing_factor": 3},
    {"dry_multiplier": 5, "dry_allowed_length": 1, "dry_sequence_breakers": []},
    {"xtc_probability": 1, "xtc_threshold": 0.05},
    {"banned_strings": ["a", "bC", "cb", "bb"]},
]
# Everything on which the dialects' defaults differ.
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "stop": [], "max_tokens": 24}
NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0, "seed": 7}
DIALECTS = {
    "/v1/completions": text,
    "/api/v1/generate": lambda reply: reply["results"][0]["text"],
    "/completion": lambda reply: reply["content"],
    "/api/oai/completions": text,
    "/worker_generate": lambda reply: reply["text"],
}


@pytest.mark.parametrize(
    "sampler", SAMPLERS, ids=lambda fields: "-".join(map(str, next(iter(fields.items()))))
)
def test_a_sampler_acts_alike_in_every_dialect_and_under_any_load(quick_http, quick, sampler):
    letters = [quick.vocabulary.encode(letter)[0] for letter in "abcdefgh"]
    body = NEUTRAL | {"prompt": "abc d e", "allowed_token_ids": letters, "echo": False}

    def texts(**fields):
        return {
            read(ok(quick_http.post(path, json=body | fields))) for path, read in DIALECTS.items()
        }

    [plain], [changed] = texts(), texts(**sampler)
    crowd = quick_http.post(
        "/v1/completions", json=body | sampler | {"prompt": ["abc d e", STORY], "n": 3}
    )

    assert plain != changed == text(ok(crowd))


def test_a_callers_order_is_followed_and_what_it_leaves_out_is_said(loaded):
    fields = {"temperature": 2, "top_k": 5, "min_p": 0.1, "top_a": 0.2}
    for order in (["min-p", "Top_K", "temp", "fancy"], "min_p;top_k;temperature;fancy", "mktz"):
        generation = CompletionBody.read(fields | {"samplers": order}).generation(loaded)

        assert generation.sampling.stages == (MinP(0.1), TopK(5), Temperature(2))
        assert [notice.code for notice in generation.warnings] == [
            "unknown_sampler",
            "sampler_skipped",
        ]


def test_a_banned_phrase_is_taken_back_before_it_is_sent(complete):
    fields = {"banned_strings": ["JUNE, july"], "max_tokens": 8, "logprobs": 0}
    free, banned = complete(max_tokens=8), complete(**fields)

    assert text(free).startswith(" May, June, July")
    assert text(banned).startswith(" May,") and not text(banned).startswith(" May, June")
    assert joined(complete(**fields, stream=True)) == text(banned)
    assert banned["usage"]["completion_tokens"] == 8
    scored = complete(MONTHS + text(banned), echo=True, max_tokens=0, logprobs=0)
    logprobs = [reply["choices"][0]["logprobs"]["token_logprobs"] for reply in (banned, scored)]
    assert logprobs[0] == logprobs[1][-8:]


def test_a_banned_phrase_with_a_constraint_healing_and_a_stop(complete):
    fields = {"banned_strings": "may, j", "token_healing": True, "max_tokens": 12, "stop": "!"}
    reply = complete(MONTHS + " ", guided_regex="(May, June|Maybe not|Spring)!", **fields)

    assert text(reply) in ("Maybe not", "Spring")


def test_a_phrase_that_the_constraint_forces_is_a_prompt_error(quick_http):
    body = {"prompt": "a", "guided_choice": ["red fox"], "banned_strings": ["d f"]}
    response = quick_http.post("/v1/completions", json=body)

    assert (response.status_code, response.json()["error"]["code"]) == (400, "no_token_allowed")


@pytest.mark.parametrize("seed", range(4))
def test_drafts_and_going_back_change_nothing(quick, tiny_folder, seed):
    letters = [quick.vocabulary.encode(letter)[0] for letter in "abc"]
    options = {"allowed_token_ids": letters, "max_tokens": 150, "seed": seed, "logprobs": 0}
    options |= {"banned_strings": ["abca", "ccbb"], "mirostat": 2, "mirostat_tau": 0.5}
    with sayso.load(tiny_folder, speculation=False, threads=1) as plain:
        expected = plain.generate("a", **options)
    drafted = collect(
        start(quick, CompletionBody.read(options | {"prompt": "a"}).generation(quick))
    )

    assert drafted.report.accepted > 0 == expected.report.drafted
    assert drafted.choices[0].tokens == expected.choices[0].tokens
    assert len(drafted.text) == 150 and not re.search("abca|ccbb", drafted.text)


def test_filters_beside_mirostat_are_reported(complete):
    assert warning_codes(complete(mirostat=2, top_k=5, max_tokens=1)) == ["sampler_skipped"]
