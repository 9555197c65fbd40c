import re

import httpx2
import pytest

from sayso.server.app import create_app
from sayso.server.settings import ServerSettings
from tests.support.data import long_text
from tests.support.gate import gated
from tests.support.serving import ok, serving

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
    routes = create_app([quick], ServerSettings()).routes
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
    routes = create_app([quick], ServerSettings()).routes
    readable = [route.path for route in routes if "GET" in route.methods]

    with quick_http.stream("POST", "/api/extra/generate/stream", json=body), gated(quick):
        for path in readable:
            assert "lighthouse" not in quick_http.get(path).text, path
