import logging
import re

import httpx2
import pytest

import sayso.limits as limits
from sayso.sampling.sampler import Sampler
from sayso.server.app import create_app
from sayso.server.settings import ServerSettings
from tests.support.data import long_text
from tests.support.gate import gated
from tests.support.serving import catalog_of, ok, serving

# The list in docs/deployment.md.
PUBLIC = re.compile(
    r"/|/web/.*|/docs|/openapi\.json|(/v1)?/health|/api/extra/(version|true_max_context_length)"
    r"|/api/(v1|latest)/(info/version|config/\w+)"
)
BODY = {"prompt": "a", "max_tokens": 1}


@pytest.fixture(scope="module")
def keyed(quick):
    settings = {"api_keys": ("one", "two"), "allowed_origins": ("https://chat.example",)}
    with serving(quick, **settings) as url, httpx2.Client(base_url=url) as http:
        yield http


def status(http, **headers):
    return http.post("/v1/completions", json=BODY, headers=headers).status_code


def test_the_key_guards_every_route_but_the_stated_ones(quick, keyed):
    routes = create_app(catalog_of(quick), ServerSettings()).routes
    assert len(routes) > 100
    for route in routes:
        is_public = PUBLIC.fullmatch(route.path.removesuffix("/") or "/")
        for method in route.methods:
            response = keyed.request(method, re.sub("{.*}", "x", route.path))
            assert (response.status_code != 401) == bool(is_public), (method, route.path)


def test_any_of_the_keys_works_in_either_header(keyed):
    assert status(keyed, authorization="Bearer one") == 200
    assert status(keyed, authorization="bearer  two") == 200
    assert status(keyed, **{"x-api-key": "two"}) == 200
    for wrong in ("Bearer on", "Bearer onetwo", "one", "Bearer", "Bearer é".encode()):
        assert status(keyed, authorization=wrong) == 401


def test_a_refusal_before_any_handler_is_in_the_shape_of_the_paths_dialect(keyed):
    def errors(path):
        foreign = {"origin": "https://other.example"}
        refused = keyed.post(path), keyed.post(path, headers=foreign), keyed.put(path)
        assert [response.status_code for response in refused] == [401, 403, 405]
        return [response.json().get("error") for response in refused]

    types = ["authentication_error", "permission_error", "invalid_request_error"]
    assert [error["type"] for error in errors("/v1/messages")] == types
    assert all(isinstance(error, str) for error in errors("/api/generate"))
    assert all("param" in error for error in errors("/api/v1/generate")[1:])


def test_a_preflight_needs_no_key_and_a_refusal_can_be_read(keyed):
    origin = {"origin": "https://chat.example"}
    asked = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    preflight = keyed.options("/v1/completions", headers=origin | asked)
    refused = keyed.post("/v1/completions", json=BODY, headers=origin)

    assert (preflight.status_code, refused.status_code) == (200, 401)
    for response in (preflight, refused):
        assert response.headers["access-control-allow-origin"] == "https://chat.example"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("http://localhost:5173", 200),
        ("http://127.0.0.1:9", 200),
        ("http://[::1]:9", 200),
        ("https://chat.example", 403),
        ("http://localhost.example", 403),
        ("http://127.0.0.1.example", 403),
        ("null", 403),
        ("http://[", 403),
    ],
)
def test_only_local_pages_may_call_by_default(quick_http, origin, expected):
    assert status(quick_http, origin=origin) == expected


def test_a_named_origin_is_matched_whole(keyed):
    key = {"authorization": "Bearer one"}

    assert status(keyed, **key, origin="https://CHAT.example:443") == 200
    assert status(keyed, **key, origin="http://chat.example") == 403
    assert status(keyed, **key, origin="https://own.example", host="own.example") == 200


def test_a_keyless_loopback_server_refuses_a_foreign_host(quick_http, keyed):
    for own in ("localhost:1", "0.0.0.0:8000", "[::1]:8000", "LOCALHOST."):
        assert status(quick_http, host=own) == 200
    assert status(quick_http, host="other.example") == 403
    assert status(keyed, host="other.example", authorization="Bearer one") == 200


def test_a_salt_keeps_one_tenants_prefixes_from_another(quick_http):
    def reused(salt):
        body = BODY | {"prompt": long_text(3), "cache_salt": salt}
        return ok(quick_http.post("/v1/completions", json=body))["sayso"]["context"]["reused"] > 0

    assert [reused(salt) for salt in ("ann", "bob", "ann")] == [False, False, True]


def test_no_route_shows_another_clients_text_without_its_id(quick, quick_http):
    word = quick.vocabulary.encode(" lighthouse", wrap=False)[0]
    body = {"prompt": "lighthouse", "logit_bias": {word: 100}, "logprobs": 1, "genkey": "KCPP1"}
    ok(quick_http.post("/api/v1/generate", json=body | {"max_length": 4}))
    ok(quick_http.post("/v1/responses", json={"input": "lighthouse", "max_output_tokens": 2}))
    routes = create_app(catalog_of(quick), ServerSettings()).routes
    readable = [route.path for route in routes if "GET" in route.methods]

    with quick_http.stream("POST", "/api/extra/generate/stream", json=body), gated(quick):
        for path in readable:
            assert "lighthouse" not in quick_http.get(path).text, path


def as_key(key):
    return {"headers": {"x-api-key": key}}


def test_one_key_cannot_see_or_end_anothers_generation(quick, keyed):
    body, genkey = {"prompt": "a", "max_length": 4, "logprobs": True}, {"genkey": "KCPP1"}

    def post(path, key, json=genkey):
        return ok(keyed.post(f"/api/extra/{path}", json=json, **as_key(key)))

    ok(keyed.post("/api/v1/generate", json=body | genkey, **as_key("one")))
    for key, is_own in (("one", True), ("two", False)):
        assert bool(post("generate/check", key)["results"][0]["text"]) == is_own
        assert bool(post("last_logprobs", key)["logprobs"]) == is_own
        assert ok(keyed.get("/api/extra/perf", **as_key(key)))["total_gens"] == is_own
    path = "/api/extra/generate/stream"
    with gated(quick), keyed.stream("POST", path, json=body | genkey, **as_key("one")):
        assert post("abort", "two")["success"] == post("abort", "two", {})["success"] == "false"
        assert post("abort", "one")["success"] == "true"


def test_one_key_cannot_use_or_push_out_anothers_responses(keyed, monkeypatch):
    def create(key, **fields):
        body = {"input": "a", "max_output_tokens": 2} | fields
        return keyed.post("/v1/responses", json=body, **as_key(key))

    made = ok(create("one"))
    reference = [{"type": "item_reference", "id": made["output"][0]["id"]}]
    monkeypatch.setattr(limits, "STORED_RESPONSE_BYTES", 50_000)
    for _ in range(6):
        ok(create("two", metadata={"note": "x" * 10_000}))

    for key, expected in (("two", 404), ("one", 200)):
        assert create(key, previous_response_id=made["id"]).status_code == expected
        assert create(key, input=reference).status_code == expected
        for method in (keyed.get, keyed.delete):
            assert method(f"/v1/responses/{made['id']}", **as_key(key)).status_code == expected


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/messages", "/api/chat"])
def test_keys_share_no_prefixes(keyed, path):
    text = long_text(4)
    body = {"prompt": text, "messages": [{"role": "user", "content": text}], "stream": False}

    def reused(key):
        reply = keyed.post(path, json=BODY | body | {"cache_salt": path}, **as_key(key))
        return ok(reply)["sayso"]["context"]["reused"] > 0

    assert [reused(key) for key in ("one", "two", "one")] == [False, False, True]


def test_no_clients_text_is_in_the_log(quick, quick_http, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    word = "Some Name"
    for fields in (
        {"logit_bias": {word: -100}},
        {"stream_options": {"include_usage": word}},
        {"guided_regex": f"({word}"},
        {"prompt": word, "stop": word, word: word},
    ):
        quick_http.post("/v1/completions", json=BODY | fields)

    def fail(*arguments, **options):
        raise KeyError(word)

    for owner, name in ((Sampler, "choose"), (quick.vocabulary, "encode")):
        monkeypatch.setattr(owner, name, fail)
        assert status(quick_http) == 500

    assert "'logit_bias'" in caplog.text and "KeyError" in caplog.text
    assert word not in caplog.text
