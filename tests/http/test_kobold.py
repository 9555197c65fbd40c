import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.data import MONTHS, QUESTION, SILLY_TAVERN, shared
from tests.support.gate import gated
from tests.support.serving import events, ok, text, wait_until, warning_codes

GREEDY = {"prompt": MONTHS, "temperature": 0, "max_length": 6}
ENDLESS = {"prompt": "Go", "max_length": 700, "ban_eos_token": True}


def generate(http, **fields):
    reply = ok(http.post("/api/v1/generate", json=GREEDY | fields))
    return reply["results"][0] | {"sayso": reply["sayso"]}


def test_a_reply(http):
    result = generate(http, max_length="4", sampler_order=[6, 0, 1, 3, 4, 2, 5])

    assert warning_codes(result) == []
    del result["sayso"]
    assert result == {
        "text": " May, June,",
        "finish_reason": "length",
        "logprobs": None,
        "tool_calls": [],
        "prompt_tokens": 8,
        "completion_tokens": 4,
    }


def test_the_streams_exact_framing(http):
    response = http.post("/api/extra/generate/stream", json=GREEDY)
    *pieces, last = events(response)

    assert re.fullmatch(r"(event: message\ndata: \{[^\n]+\}\n\n)+", response.text)
    assert "".join(piece["token"] for piece in pieces) == generate(http)["text"]
    assert {piece["finish_reason"] for piece in pieces} == {None}
    assert (last["token"], last["finish_reason"], last["sayso"]["exact"]) == ("", "length", True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stop_sequence": ["", "ne,"]}, " May, Ju"),
        ({"stop_sequence": ["ne,"], "trim_stop": False}, " May, June,"),
        ({"grammar": 'root ::= " Spring"'}, " Spring"),
        ({"grammar": '{"const": 5}'}, "5"),
    ],
)
def test_stops_and_grammars(http, fields, expected):
    result = generate(http, **fields)

    assert (result["text"], result["finish_reason"]) == (expected, "stop")


def test_bans(http, model):
    [may] = model.tokenize(" May")
    for ban in (
        {"banned_tokens": ["MAY"]},
        {"custom_token_bans": f"5, {may}"},
        {"logit_bias": {may: -100}},
    ):
        assert not generate(http, **ban, max_length=1)["text"].startswith(" May")


def test_the_end_token_can_be_banned_or_bypassed(quick_http):
    def made(**fields):
        result = generate(
            quick_http, logit_bias={"2": 100}, render_special=True, max_length=2, **fields
        )
        return result["text"].count("<|im_end|>"), result["completion_tokens"]

    assert made() == (0, 1)
    assert made(use_default_badwordsids=True) == (0, 2)
    assert made(ban_eos_token=True, bypass_eos=True) == (2, 2)


@pytest.mark.parametrize(("memory", "kept"), [(0, 20), (10, 9), (30, 3)])
def test_kobolds_rule_for_fitting_the_context(quick_http, memory, kept):
    numbers = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    words = [f" {word}" for word in numbers * 5]
    fields = {"prompt": "".join(words), "memory": "".join(words[::-1][:memory])}
    result = generate(quick_http, **fields, max_context_length=100, max_length=90)
    survivors = "".join(words[::-1][:memory][-16:] + words[-kept:])

    assert result["text"] == generate(quick_http, prompt=survivors, max_length=80)["text"]
    assert result["sayso"]["context"]["limit"] == 100
    assert result["sayso"]["context"]["trimmed"] == 50 - kept + max(0, memory - 16)
    assert set(warning_codes(result)) == {"max_tokens_lowered", "prompt_trimmed"}


def test_placeholders_become_the_models_markers(http, model):
    system, question = "Be brief.", QUESTION[0]["content"]
    expected = model.chat(
        [{"role": "system", "content": system}, *QUESTION], temperature=0, max_tokens=9
    )

    for end in ("", "{{[INPUT_END]}}"):
        prompt = "{{[INPUT]}}" + question + end + "{{[OUTPUT]}}"
        result = generate(http, memory="{{[SYSTEM]}}" + system, prompt=prompt, max_length=9)
        assert (result["text"], result["prompt_tokens"]) == (expected.text, expected.report.prompt)


def test_text_and_logprobs_are_kept_for_the_genkey_alone(http):
    result = generate(http, genkey="KCPP1", logprobs=True, max_length=2)
    generate(http, max_length=1)

    def ask(route, **body):
        return ok(http.post(f"/api/extra/{route}", json=body))

    assert ask("generate/check", genkey="KCPP1") == {"results": [{"text": " May,"}]}
    assert ask("last_logprobs", genkey="KCPP1") == {"logprobs": result["logprobs"]}
    assert result["logprobs"]["tokens"] == [" May", ","] and result["logprobs"]["text_offset"] == [
        0,
        4,
    ]
    assert len(result["logprobs"]["content"][0]["top_logprobs"]) == 10
    for other in ({}, {"genkey": "KCPP2"}):
        assert ask("generate/check", **other) == {"results": [{"text": ""}]}
        assert ask("last_logprobs", **other) == {"logprobs": None}
    with elsewhere(http) as neighbour:
        assert (
            " May" not in neighbour.post("/api/extra/generate/check", json={"genkey": "KCPP1"}).text
        )


def elsewhere(http):
    """A client with another loopback address."""
    return httpx2.Client(
        base_url=http.base_url, transport=httpx2.HTTPTransport(local_address="127.0.0.2")
    )


def test_polling_and_aborting_while_others_run(quick_http, quick):
    def abort(http=quick_http, **body):
        return ok(http.post("/api/extra/abort", json=body or None))

    def so_far():
        return ok(quick_http.post("/api/extra/generate/check", json={"genkey": "A"}))["results"][0][
            "text"
        ]

    with ThreadPoolExecutor() as pool, gated(quick) as gate, elsewhere(quick_http) as neighbour:
        first = pool.submit(generate, quick_http, **ENDLESS, genkey="A")
        second = pool.submit(quick_http.post, "/v1/completions", json=ENDLESS | {"rep_pen": 1})
        wait_until(lambda: quick.engine.unfinished() == 2)
        gate.wait_for_step()
        gate.advance(4)
        wait_until(so_far)
        polled = so_far()

        assert ok(quick_http.get("/api/extra/perf"))["idle"] == 0
        assert abort() == abort(genkey="B") == {"success": "false", "done": "false"}
        assert abort(neighbour, genkey="A")["success"] == "false"
        assert abort(genkey="A") == {"success": "true", "done": "true"}
        gate.advance()
        assert first.result()["text"].startswith(polled) and not second.done()
        assert abort(neighbour)["success"] == "false"
        assert abort()["success"] == "true"
        gate.open()

    assert (
        first.result()["sayso"]["stops"]
        == ok(second.result())["sayso"]["stops"]
        == [{"cause": "cancelled"}]
    )


def test_sillytaverns_body_on_the_openai_route(http):
    body = SILLY_TAVERN | {"sampler_order": [6, 0, 1, 3, 4, 2, 5], "trim_stop": True}
    reply = ok(http.post("/v1/completions", json=body))

    assert (text(reply), warning_codes(reply)) == (" May, June,", ["kobold_fields"])
    differing = ok(http.post("/v1/completions", json=body | {"max_length": 1}))
    assert text(differing) == " May" and "fields_differ" in warning_codes(differing)
    chat = ok(
        http.post(
            "/v1/chat/completions", json={"messages": QUESTION, "rep_pen": 1.1, "max_length": 1}
        )
    )
    assert (chat["usage"]["completion_tokens"], warning_codes(chat)) == (1, ["kobold_fields"])


def test_information(http):
    generate(http, stop_sequence=[","], sampler_seed=9)
    perf = ok(http.get("/api/extra/perf"))

    assert [perf[f"last_{key}"] for key in ("input_count", "token_count", "seed")] == [8, 2, 9]
    assert (perf["stop_reason"], perf["idle"], perf["queue"]) == (2, 1, 0)
    assert ok(http.get("/api/latest/model/"))["result"].startswith("koboldcpp/")
    assert ok(http.get("/api/extra/version"))["result"] == "KoboldCpp"
    assert ok(http.get("/api/v1/config/max_context_length")) == {"value": 2048}
    counted = ok(http.post("/api/extra/tokencount", json={"prompt": "Zoë saw a 🦊."}))
    assert counted["value"] == len(counted["ids"]) == 9
    shown = ok(
        http.post("/api/extra/detokenize", json={"ids": [1, *counted["ids"]], "special": False})
    )
    assert shown == {"result": "Zoë saw a 🦊.", "success": True}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("{", "JSON"),
        ("{}", "prompt"),
        ('{"prompt": "a", "rep_pen": "x"}', "rep_pen"),
        ('{"prompt": "a", "images": ["x"]}', "images"),
    ],
)
@pytest.mark.parametrize("path", ["/api/v1/generate", "/api/extra/generate/stream"])
def test_errors_have_kobolds_shape_and_the_clients_name_for_the_field(http, path, body, named):
    response = http.post(path, content=body)

    assert (response.status_code, response.json()["detail"]["type"]) == (400, "bad_input")
    assert named in response.json()["detail"]["msg"]


def test_captured_requests_of_kobold_and_fastchat_clients_have_no_unknown_field(quick_http):
    captured = map(json.loads, shared("clients/requests.jsonl").read_text().splitlines())
    ours = [
        each
        for each in captured
        if each["client"] in ("koboldapi", "langchain-community", "fschat")
    ]

    assert len(ours) > 20
    for request in ours:
        response = quick_http.request(request["method"], request["path"], json=request["body"])
        assert response.status_code == 200 and "unknown_field" not in response.text, request
