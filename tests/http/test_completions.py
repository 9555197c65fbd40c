import logging

import openai
import pytest

from tests.support.data import MONTHS, STORY
from tests.support.serving import joined, text, wait_until, warning_codes

END = 2


def test_the_sdk_reads_a_reply(client, loaded):
    reply = client.completions.create(model="any name", prompt=MONTHS, temperature=0)

    assert reply.choices[0].text.startswith(" May, June, July,")
    assert (reply.choices[0].finish_reason, reply.choices[0].logprobs) == ("length", None)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (8, 16)
    assert (reply.object, reply.model) == ("text_completion", loaded.name)
    assert reply.system_fingerprint.startswith("sayso-")
    assert reply._request_id in reply.id


def test_the_four_prompt_forms_agree(complete, model):
    texts = [MONTHS, "One, two, three,"]
    ids = [model.tokenize(prompt) for prompt in texts]
    expected = [text(complete(prompt)) for prompt in texts]

    assert text(complete(ids[0])) == expected[0]
    for batch in (texts, ids):
        reply = complete(batch, n=2)
        assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
        assert [choice["text"] for choice in reply["choices"]] == [expected[0]] * 2 + [
            expected[1]
        ] * 2
        assert reply["usage"]["prompt_tokens"] == len(ids[0]) + len(ids[1])


def test_an_empty_prompt_starts_a_document(complete):
    assert text(complete("")) == text(complete([1]))


def test_banning_the_greedy_token_changes_the_reply(complete, model):
    [may] = model.tokenize(" May")

    for ban in (-100, -1e9, False):
        assert not text(complete(logit_bias={may: ban})).startswith(" May")


@pytest.mark.parametrize(
    "filter", [{"top_p": 0.1}, {"top_k": 1}, {"min_p": 0.9}, {"temperature": 2}]
)
def test_a_bias_holds_under_every_filter(complete, model, filter):
    [pen] = model.tokenize(" pen")

    assert (
        text(complete(logit_bias={pen: 100}, max_tokens=2, **{"temperature": 1} | filter))
        == " pen pen"
    )


def test_allowed_token_ids(complete, model):
    assert text(complete(allowed_token_ids=model.tokenize(" pen"), max_tokens=2)) == " pen pen"


def test_logprobs_are_the_raw_models(complete, model):
    [pen] = model.tokenize(" pen")
    plain = complete(logprobs=3, max_tokens=1)["choices"][0]["logprobs"]
    bent = complete(logprobs=3, max_tokens=1, logit_bias={pen: 100}, temperature=0.3, top_k=2)
    bent = bent["choices"][0]["logprobs"]

    assert bent["top_logprobs"] == [plain["top_logprobs"][0] | {" pen": bent["token_logprobs"][0]}]
    assert bent["token_logprobs"][0] < -5


def test_legacy_logprobs_are_four_arrays_that_continue_across_a_stream(complete):
    plain = complete(logprobs=2)["choices"][0]["logprobs"]
    parts = [chunk["choices"][0]["logprobs"] for chunk in complete(logprobs=2, stream=True)]

    assert plain["tokens"] == [" May", ",", " June", ",", " July", ","]
    assert plain["text_offset"] == [32, 36, 37, 42, 43, 48]
    assert plain["token_logprobs"] == [max(top.values()) for top in plain["top_logprobs"]]
    assert {key: [item for part in parts for item in part[key]] for key in plain} == plain


@pytest.mark.parametrize("field", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_each_penalty_acts(complete, field):
    assert text(complete(**{field: 20})).count(",") < text(complete()).count(",")


def test_any_seed_can_be_replayed_and_zero_is_a_seed(complete):
    def story(**seed):
        return complete("Once upon a time", temperature=1.5, **seed)

    drawn, minus_one = story(), story(seed=-1)
    assert text(story(seed=drawn["sayso"]["seed"])) == text(drawn)
    assert minus_one["sayso"]["seed"] not in (-1, drawn["sayso"]["seed"])
    assert text(story(seed=0)) == text(story(seed=0)) != text(story(seed=1))


def test_n_gives_different_choices_that_each_finish_once(complete):
    fields = {"n": 4, "temperature": 1.5, "seed": 0, "ignore_eos": True}
    plain, chunks = complete("Once", **fields), complete("Once", **fields, stream=True)
    finished = [c["index"] for chunk in chunks for c in chunk["choices"] if c["finish_reason"]]

    assert [joined(chunks, index) for index in range(4)] == [c["text"] for c in plain["choices"]]
    assert len({choice["text"] for choice in plain["choices"]}) == 4
    assert sorted(finished) == [0, 1, 2, 3]
    assert (plain["usage"]["prompt_tokens"], plain["usage"]["completion_tokens"]) == (1, 24)
    assert len(plain["sayso"]["stops"]) == 4


@pytest.mark.parametrize("limit", range(1, 8))
def test_characters_that_span_tokens_arrive_once_at_any_limit(complete, limit):
    prompt = "🦊語🦊語🦊語🦊語"
    plain = complete(prompt, max_tokens=limit, logprobs=0)

    assert joined(complete(prompt, max_tokens=limit, stream=True)) == text(plain)
    assert prompt.startswith(text(plain).removesuffix("\ufffd"))
    assert plain["choices"][0]["logprobs"]["tokens"][0].startswith("bytes:\\xf0")


@pytest.mark.parametrize(
    ("fields", "expected", "stop"),
    [
        ({"stop": "un"}, " May, J", {"cause": "stop_string", "match": "un"}),
        ({"stop": ["July", "y, Ju"]}, " Ma", {"cause": "stop_string", "match": "y, Ju"}),
        ({"stop": ["July, never", "March", ""]}, " May, June, July,", {"cause": "max_tokens"}),
        (
            {"stop": "un", "include_stop_str_in_output": True},
            " May, Jun",
            {"cause": "stop_string", "match": "un"},
        ),
        ({"stop": ",", "min_tokens": 2}, " May, June", {"cause": "stop_string", "match": ","}),
        ({"stop_token_ids": [28]}, " May", {"cause": "stop_token", "match": 28}),
        ({"logit_bias": {END: 100}}, "", {"cause": "end_token"}),
        ({"logit_bias": {END: 100}, "min_tokens": 2}, " May,", {"cause": "end_token"}),
        ({"logit_bias": {END: 100}, "ignore_eos": True}, "", {"cause": "max_tokens"}),
        (
            {"logit_bias": {1: 100}, "stop": "<|im_start|>"},
            "",
            {"cause": "stop_string", "match": "<|im_start|>"},
        ),
        (
            {"logit_bias": {1: 100}, "skip_special_tokens": False},
            "<|im_start|>" * 6,
            {"cause": "max_tokens"},
        ),
        ({"max_tokens": 0}, "", {"cause": "max_tokens"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) and "cause" not in value else "",
)
def test_stops(complete, fields, expected, stop):
    plain, chunks = complete(**fields), complete(**fields, stream=True)

    assert text(plain) == joined(chunks) == expected
    assert plain["sayso"]["stops"] == chunks[-1]["sayso"]["stops"] == [stop]
    reason = "length" if stop["cause"] == "max_tokens" else "stop"
    assert (
        plain["choices"][0]["finish_reason"] == chunks[-1]["choices"][0]["finish_reason"] == reason
    )


def test_reuse_shows_in_cached_tokens_and_never_shrinks_the_prompt(complete):
    cold, warm = (complete(STORY, max_tokens=1, cache_salt="usage") for _ in range(2))
    count = cold["usage"]["prompt_tokens"]

    assert cold["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
    assert warm["usage"] == cold["usage"] | {"prompt_tokens_details": {"cached_tokens": count - 1}}
    context = {"limit": 2048, "prompt": count, "reused": count - 1, "processed": 1, "trimmed": 0}
    assert warm["sayso"]["context"] == context
    assert warm["sayso"]["exact"] is True


def test_the_usage_chunk_comes_only_when_asked_for(complete, http):
    assert all(chunk["choices"] and "usage" not in chunk for chunk in complete(stream=True))

    *chunks, last = complete(stream=True, stream_options={"include_usage": True})
    assert all(chunk["usage"] is None for chunk in chunks)
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 14)
    assert len({(chunk["id"], chunk["created"]) for chunk in [*chunks, last]}) == 1

    raw = http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1, "stream": True})
    assert raw.headers["content-type"] == "text/event-stream"
    assert raw.text.endswith("}\n\ndata: [DONE]\n\n")


def test_repeated_short_calls_equal_one_long_call(complete):
    story = "The old man walked"
    for _ in range(3):
        story += text(complete(story, max_tokens=8))

    assert story == "The old man walked" + text(complete("The old man walked", max_tokens=24))


def test_warnings_name_their_cure(complete):
    reply = complete("A profession that involves going to space is an ", temprature=1, user="me")
    unknown, space = reply["sayso"]["warnings"]

    assert (unknown["code"], space["code"]) == ("unknown_field", "trailing_space")
    assert "Did you mean temperature?" in unknown["message"]
    assert "token_healing" in space["message"]
    assert warning_codes(complete(top_k=None, stop=None, best_of=1, use_beam_search=False)) == []


def test_a_prompt_that_fits_is_served_until_the_context_is_full(complete):
    reply = complete([100] * 2045, max_tokens=50, ignore_eos=True)

    assert reply["usage"]["total_tokens"] == 2048
    assert reply["sayso"]["stops"] == [{"cause": "context_full"}]
    assert warning_codes(reply) == ["max_tokens_lowered"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", [[100] * 2048, "word " * 500_000], ids=["ids", "huge text"])
def test_a_prompt_that_does_not_fit_is_a_400_with_the_numbers(client, prompt, stream):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048") as error:
        client.completions.create(model="m", prompt=prompt, stream=stream)

    assert (error.value.code, error.value.param) == ("context_length_exceeded", "prompt")


def test_the_log_has_one_line_with_the_facts_and_not_the_prompt(complete, caplog):
    with caplog.at_level(logging.INFO, "sayso"):
        id = complete("A secret, told twice,", seed=5, cache_salt="log")["id"].removeprefix("cmpl-")
        wait_until(lambda: id in caplog.text)

    [line] = [message for message in caplog.messages if id in message]
    assert "prompt of 6 tokens in a context of 2048 (0 reused, 6 processed, 0 trimmed)" in line
    assert "6 generated" in line and "ended by max tokens; seed 5" in line
    assert "secret" not in caplog.text
