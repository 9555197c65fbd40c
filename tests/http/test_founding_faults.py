"""The five reports, about other servers, that this project exists for."""

import logging
from itertools import pairwise

import pytest

from tests.support.data import MONTHS, long_text
from tests.support.serving import events, ok, text, wait_until, warning_codes, worker_chunks


def test_ai00_a_bias_is_applied_and_a_trailing_space_has_a_cure(http, model):
    prompt = "A profession that involves going to space is an "
    body = {
        "prompt": prompt,
        "max_tokens": 3,
        "model": "rwkv",
        "temperature": 0,
        "logit_bias": {"15311": -100},
    }

    def complete(**fields):
        key = {"authorization": "Bearer never-asked-for"}
        return ok(http.post("/api/oai/v1/completions", json=body | fields, headers=key))

    greedy = model.generate(prompt, temperature=0, max_tokens=3)
    assert text(complete()) == greedy.text
    assert text(complete(logit_bias={greedy.choices[0].tokens[0].id: -100})) != greedy.text
    assert warning_codes(complete()) == ["trailing_space"]
    assert "token_healing" in complete()["sayso"]["warnings"][0]["message"]
    assert " " + text(complete(token_healing=True)) == text(complete(prompt=prompt.rstrip()))


def test_outlines_a_bias_survives_top_p_and_a_choice_is_exactly_one_option(complete, model):
    options = ["skirt", "dress", "pen", "pencil", "jacket"]
    starts = {model.tokenize(option)[0]: 100 for option in options}
    fields = {"prompt": "Pick the odd word out:", "temperature": 1, "top_p": 0.1, "n": 8, "seed": 1}

    biased = complete(**fields, logit_bias=starts, max_tokens=1, return_token_ids=True)
    assert {choice["token_ids"][0] for choice in biased["choices"]} <= starts.keys()
    chosen = complete(**fields, logit_bias={model.tokenize("j")[0]: 100}, guided_choice=options)
    assert {(choice["text"], choice["finish_reason"]) for choice in chosen["choices"]} == {
        ("jacket", "stop")
    }


@pytest.mark.parametrize("limit", [None, 1, 4, 7])
def test_fastchat_a_stream_of_chinese_repeats_no_character(quick_http, quick, limit):
    poem = "床前明月光，疑是地上霜"
    body = {
        "prompt": "Go",
        "echo": False,
        "max_new_tokens": limit,
        "guided_choice": [poem],
        "seed": 1,
    }
    texts = [
        chunk["text"]
        for chunk in worker_chunks(quick_http.post("/worker_generate_stream", json=body))
    ]

    assert len(quick.vocabulary.encode(poem)) > len(poem)
    assert all(later.startswith(earlier) for earlier, later in pairwise(texts))
    assert texts[-1] == ok(quick_http.post("/worker_generate", json=body))["text"]
    assert poem.startswith(texts[-1].removesuffix("\ufffd")) if limit else texts[-1] == poem


def test_llama_cpp_legacy_logprobs_are_on_openais_route_and_the_native_shape_on_its_own(
    http, complete
):
    logprobs = complete(echo=True, logprobs=5, max_tokens=0)["choices"][0]["logprobs"]
    native = ok(http.post("/completion", json={"prompt": MONTHS, "n_predict": 1, "n_probs": 5}))

    assert logprobs.keys() == {"tokens", "token_logprobs", "top_logprobs", "text_offset"}
    assert {len(values) for values in logprobs.values()} == {8}
    assert "".join(logprobs["tokens"]) == MONTHS and logprobs["token_logprobs"][0] is None
    assert (
        "choices" not in native and len(native["completion_probabilities"][0]["top_logprobs"]) == 5
    )


def test_koboldcpp_the_reply_and_the_log_say_what_was_reused_and_trimmed(quick_http, quick, caplog):
    prompt = long_text(14)
    dropped = len(quick.vocabulary.encode(prompt)) - 524
    body = {"prompt": prompt, "max_context_length": 1024, "max_length": 500, "stop_sequence": ["e"]}
    ok(quick_http.post("/api/v1/generate", json=body))
    with caplog.at_level(logging.INFO, "sayso"):
        report = ok(quick_http.post("/api/v1/generate", json=body))["sayso"]
        wait_until(lambda: f"(523 reused, 1 processed, {dropped} trimmed)" in caplog.text)

    assert report["context"] == {
        "limit": 1024,
        "prompt": 524,
        "reused": 523,
        "processed": 1,
        "trimmed": dropped,
    }
    assert report["warnings"][0]["message"] == (
        f"1024 context - 500 reserved for the reply = 524; dropped the oldest {dropped} tokens."
    )


def test_koboldcpp_a_stream_one_call_and_repeated_short_calls_give_the_same_text(http):
    def generate(prompt, length):
        body = {"prompt": prompt, "max_length": length, "temperature": 0}
        return ok(http.post("/api/v1/generate", json=body))["results"][0]["text"]

    whole, first = generate(MONTHS, 16), generate(MONTHS, 8)
    stream = http.post(
        "/api/extra/generate/stream", json={"prompt": MONTHS, "max_length": 16, "temperature": 0}
    )

    assert "".join(piece["token"] for piece in events(stream)) == whole
    assert first + generate(MONTHS + first, 8) == whole
