import json
import tracemalloc

import pytest

from tests.support.data import long_text, shared
from tests.support.gate import gated
from tests.support.serving import text, warning_codes

SENTENCE = "Zoë saw a 🦊 run."


def logprobs(reply, index=0):
    return reply["choices"][index]["logprobs"]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_gives_one_entry_for_each_token_cold_or_warm(complete, model, max_tokens):
    fields = {"echo": True, "logprobs": 2, "max_tokens": max_tokens, "cache_salt": f"e{max_tokens}"}
    cold, warm = complete(SENTENCE, **fields), complete(SENTENCE, **fields)
    scored = logprobs(cold)

    assert cold["choices"] == warm["choices"]
    assert warm["sayso"]["context"]["processed"] == 1
    assert text(cold).startswith(SENTENCE) and cold["choices"][0]["finish_reason"] == "length"
    assert {len(array) for array in scored.values()} == {len(model.tokenize(SENTENCE)) + max_tokens}
    assert scored["token_logprobs"][0] is scored["top_logprobs"][0] is None
    assert cold["usage"]["completion_tokens"] == max_tokens
    for token, logprob, top in list(zip(*map(scored.get, list(scored)[:3]), strict=True))[1:]:
        assert top[token] == logprob < 0 and len(top) in (2, 3)


def test_offsets_count_characters_and_partial_ones_are_spelled_as_bytes(complete):
    scored = logprobs(complete(SENTENCE, echo=True, logprobs=0, max_tokens=1))

    assert scored["tokens"][5:9] == ["bytes:\\x20\\xf0\\x9f", "bytes:\\xa6", "bytes:\\x8a", " run"]
    assert scored["text_offset"] == [0, 1, 2, 3, 7, 9, 10, 10, 11, 15, 16]


def test_the_end_token_gets_its_entry_too(complete):
    reply = complete([100, 101], echo=True, logprobs=1, max_tokens=1, logit_bias={2: 100})

    assert logprobs(reply)["tokens"] == ["t", "u", "<|im_end|>"]
    assert text(reply) == "tu"


def test_every_choice_of_a_stream_begins_with_the_echo(complete):
    fields = {"echo": True, "logprobs": 1, "n": 2, "max_tokens": 3, "cache_salt": "streamed echo"}
    chunks, plain = complete(SENTENCE, stream=True, **fields), complete(SENTENCE, **fields)

    for index in range(2):
        parts = [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        whole = {
            key: [x for part in parts for x in part["logprobs"][key]] for key in logprobs(plain)
        }
        assert whole == logprobs(plain, index)
        assert "".join(part["text"] for part in parts) == text(plain)


def test_choices_after_one_context_cost_about_one_prefill(complete, model, loaded):
    context = model.tokenize(long_text(8))
    prompts = [
        context + model.tokenize(end) for end in ("Yes it is", "No it is", "Maybe so", "Never")
    ]
    fields = {"echo": True, "logprobs": 1, "max_tokens": 1}
    with gated(loaded) as gate:
        gate.open()
        together = complete(prompts, **fields, cache_salt="choices")
    alone = complete(prompts[2], **fields, cache_salt="one choice")

    assert sum(map(sum, gate.steps)) < len(context) + 20
    assert logprobs(together, 2) == logprobs(alone)


def test_a_prefix_that_was_not_scored_is_computed_again(complete):
    complete(SENTENCE, cache_salt="unscored")
    fields = {"echo": True, "max_tokens": 0, "cache_salt": "unscored"}

    for alternatives in (1, 20):
        reply = complete(SENTENCE, logprobs=alternatives, **fields)
        assert reply["sayso"]["context"]["reused"] == 0
        assert {len(top) - alternatives for top in logprobs(reply)["top_logprobs"][1:]} <= {0, 1}


def test_memory_does_not_grow_with_the_prompt_times_the_vocabulary(model):
    prompt = model.tokenize(long_text(12))
    tracemalloc.start()
    model.generate(prompt, max_tokens=0, prompt_logprobs=1, cache_salt="memory")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < len(prompt) * 49152 * 4 / 50


def test_prompt_logprobs_in_vllms_shape(complete, chat, model):
    tokens = model.tokenize(SENTENCE)
    reply = complete(SENTENCE, prompt_logprobs=2, echo=True, logprobs=0, max_tokens=0)
    first, *rows = reply["choices"][0]["prompt_logprobs"]

    assert first is None
    actual = [row[str(token)] for row, token in zip(rows, tokens[1:], strict=True)]
    assert [entry["logprob"] for entry in actual] == logprobs(reply)["token_logprobs"][1:]
    assert all(sorted(entry["rank"] for entry in row.values())[:2] == [1, 2] for row in rows)
    assert max(entry["rank"] for entry in actual) > 2
    answer = chat(max_tokens=1, extra_body={"prompt_logprobs": 0})
    assert len(answer.prompt_logprobs) == answer.usage.prompt_tokens


def test_best_of_returns_the_highest_mean_logprobs(complete):
    fields = {"temperature": 1.2, "seed": 3, "ignore_eos": True}
    drawn = complete("Once", n=5, logprobs=0, **fields)["choices"]
    drawn.sort(key=lambda choice: -sum(choice["logprobs"]["token_logprobs"]))
    best = complete("Once", n=2, best_of=5, **fields)

    assert [(c["index"], c["text"], c["logprobs"]) for c in best["choices"]] == [
        (index, choice["text"], None) for index, choice in enumerate(drawn[:2])
    ]
    assert (best["usage"]["completion_tokens"], len(best["sayso"]["stops"])) == (30, 2)


def test_scoring_weights_that_we_quantized_warns(complete):
    [warning] = complete(echo=True, logprobs=0)["sayso"]["warnings"]

    assert "--quantize none" in warning["message"]
    assert warning_codes(complete(echo=True)) == warning_codes(complete(logprobs=1)) == []


def test_captured_requests_of_real_clients_are_served_with_no_unknown_field(http):
    captured = map(json.loads, shared("clients/requests.jsonl").read_text().splitlines())
    paths = ("/v1/completions", "/v1/chat/completions", "/v1/responses")
    requests = [
        r for r in captured if r["path"] in paths and "previous_response_id" not in r["body"]
    ]

    assert len(requests) > 25
    for request in requests:
        response = http.post(request["path"], json=request["body"])
        assert response.status_code == 200, (request["purpose"], response.text)
        assert "unknown_field" not in response.text, request["purpose"]
        if request["client"] == "crfm-helm" and "prompt" in request["body"]:
            choices = response.json()["choices"]
            assert len(choices) == request["body"]["n"]
            assert all(len({*map(len, choice["logprobs"].values())}) == 1 for choice in choices)
