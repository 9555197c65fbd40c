"""What a launch line sets for every route."""

import json
from contextlib import contextmanager
from unittest import mock

import httpx2
import pytest

from sayso.engine.engine import Engine
from sayso.loading.load import LoadSettings
from tests.models import families
from tests.support.data import MONTHS, QUESTION
from tests.support.serving import ok, serving_files

# Each route that generates, with its own name for the limit.
ROUTES = {
    "/v1/completions": ({"prompt": MONTHS}, "max_tokens"),
    "/v1/chat/completions": ({"messages": QUESTION}, "max_completion_tokens"),
    "/v1/responses": ({"input": MONTHS}, "max_output_tokens"),
    "/completion": ({"prompt": MONTHS}, "n_predict"),
    "/api/v1/generate": ({"prompt": MONTHS}, "max_length"),
    "/api/oai/completions": ({"prompt": MONTHS}, "max_tokens"),
    "/worker_generate": ({"prompt": MONTHS}, "max_new_tokens"),
}
ADVICE = {"temperature": 0.6, "top_k": 1}


@contextmanager
def client_of(folders, names=(), server=None, **settings):
    with (
        serving_files(folders, LoadSettings(threads=1, **settings), names, **server or {}) as url,
        httpx2.Client(base_url=url, timeout=120) as http,
    ):
        yield http


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    folder = families.write_folder(tmp_path_factory.mktemp("advised"), "llama")
    (folder / "generation_config.json").write_text(json.dumps(ADVICE | {"do_sample": True}))
    return folder


@pytest.fixture(scope="module")
def launched(advised, tmp_path_factory):
    with client_of(
        [advised, families.write_folder(tmp_path_factory.mktemp("plain"), "llama")],
        [["a", "b"], ["plain"]],
        {"has_playground": False, "has_slots": False},
        chat_template="{{ messages[-1].content }}",
        sampling_defaults="model",
        request_defaults={"max_tokens": 3, "temperature": 2.0, "grammar": "root ::= [a-z ]+"},
    ) as http:
        yield http


@pytest.mark.parametrize("path", ROUTES)
def test_every_route_has_the_defaults_and_a_request_goes_before_them(launched, path):
    body, limit = ROUTES[path]

    def asked(**fields):
        with mock.patch.object(
            Engine, "submit", autospec=True, side_effect=Engine.submit
        ) as submit:
            ok(launched.post(path, json=body | fields))
        return submit.call_args.args[1].max_tokens

    assert [asked(), asked(**{limit: None}), asked(**{limit: 2})] == [3, 3, 2]


def test_each_model_has_its_own_advice_under_each_of_its_names(launched):
    def texts(model):
        bodies = ({"prompt": MONTHS, "model": model, "seed": seed} for seed in range(4))
        return {ok(launched.post("/completion", json=body))["content"] for body in bodies}

    assert len(texts("a") | texts("b")) == 1 < len(texts("plain"))
    props = ok(launched.get("/props?model=b"))
    params = props["default_generation_settings"]["params"]
    assert props["recommended_sampling"] == ADVICE
    assert (params["top_k"], params["temperature"], params["n_predict"]) == (1, 2, 3)
    assert [m["aliases"] for m in ok(launched.get("/models"))["data"]] == [["a", "b"], ["plain"]]


def test_a_requests_own_constraint_replaces_the_servers_and_minus_one_asks_for_its_limit(launched):
    body = {"prompt": MONTHS, "n_predict": -1, "guided_regex": "[0-9]{9}"}

    assert ok(launched.post("/completion", json=body))["content"].isdigit()
    assert ok(launched.post("/completion", json=body))["tokens_predicted"] == 3


def test_without_the_flag_the_advice_is_only_shown(advised):
    with client_of([advised]) as http:
        props = ok(http.get("/props"))

    assert props["recommended_sampling"] == ADVICE
    assert props["default_generation_settings"]["params"]["top_k"] == 40


def test_the_playground_and_the_slots_can_be_switched_off(launched):
    assert [launched.get(path).status_code for path in ("/", "/slots")] == [404, 501]
    assert ok(launched.get("/props"))["endpoint_slots"] is False
