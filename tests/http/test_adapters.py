"""Choosing LoRA adapters over HTTP."""

import httpx2
import pytest

from sayso.loading.adapters import AdapterSource
from sayso.loading.settings import LoadSettings
from tests.models import families
from tests.support import adapters
from tests.support.launching import launched
from tests.support.serving import ok, serving_files, warning_codes

SHAPES = {"model.layers.0.mlp.up_proj.weight": (512, 256)}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    paths = [str(families.write_folder(folder / name, "llama")) for name in ("base", "other")]
    first, second = (
        adapters.write_peft(folder / name, adapters.draw(SHAPES, seed))
        for seed, name in enumerate(("pirate", "poet"))
    )
    sources = AdapterSource.read(first), AdapterSource.read(f"verse={second}:0.5")
    loading = LoadSettings(threads=1, adapters=sources, chat_template="{{ messages[0].content }}")
    with serving_files(paths, loading) as url, httpx2.Client(base_url=url) as http:
        yield http


def complete(http, **fields):
    body = {"prompt": "Ahoy there", "max_tokens": 3, "seed": 1, "logprobs": 1} | fields
    return ok(http.post("/v1/completions", json=body))


def applied(reply):
    return reply["sayso"].get("adapters", {})


def test_a_name_or_the_field_chooses_and_the_reply_says_which(http):
    both, named, plain = (complete(http, model=name) for name in ("base", "verse", "other"))
    by_field = complete(http, model="pirate", lora=[{"id": 1, "scale": 0.5}])
    without = complete(http, model="base", lora=[{"id": 0, "scale": 0}])

    assert applied(both) == applied(complete(http, lora=[])) == {"pirate": 1, "verse": 0.5}
    assert applied(named) == applied(by_field) == {"verse": 0.5}
    assert applied(plain) == applied(without) == {}
    assert named["model"] == "verse"
    assert both["choices"] != named["choices"] == by_field["choices"] != plain["choices"]
    assert plain["choices"] == without["choices"]
    assert len({reply["system_fingerprint"] for reply in (both, named, plain)}) == 3


MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": MESSAGES, "max_tokens": 1}),
        ("/v1/messages", {"messages": MESSAGES, "max_tokens": 1}),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 16}),
        ("/v1/embeddings", {"input": "Hello"}),
        ("/api/chat", {"messages": MESSAGES, "stream": False, "options": {"num_predict": 1}}),
        ("/completion", {"prompt": "Hello", "n_predict": 1}),
    ],
)
def test_each_dialect_takes_an_adapters_name(http, path, body):
    assert applied(ok(http.post(path, json=body | {"model": "pirate"}))) == {"pirate": 1}


def test_adapters_are_listed(http):
    entries = ok(http.get("/v1/models"))["data"]
    parents = {"base": None, "other": None, "pirate": "base", "verse": "base"}

    assert {entry["id"]: entry.get("parent") for entry in entries} == parents
    assert ok(http.get("/v1/models/verse")) == entries[-1]
    assert {entry["name"] for entry in ok(http.get("/api/tags"))["models"]} == parents.keys()
    assert ok(http.get("/lora-adapters?model=other")) == []


def test_the_servers_scales_can_be_set_and_outlast_an_unload(http):
    before = ok(http.get("/lora-adapters"))
    assert [(each["id"], each["path"], each["scale"]) for each in before] == [
        (0, "pirate", 1),
        (1, "poet", 0.5),
    ]
    assert ok(http.post("/lora-adapters", json=[{"id": 1, "scale": 2}])) == {"success": True}
    ok(http.post("/models/unload", json={"model": "base"}))

    reply = ok(http.post("/completion", json={"prompt": "a", "n_predict": 1, "model": "base"}))
    assert reply["generation_settings"]["lora"] == [{"id": 1, "scale": 2}]
    assert [each["scale"] for each in ok(http.get("/lora-adapters"))] == [0, 2]
    assert applied(complete(http, model="verse")) == {"verse": 0.5}
    assert ok(http.post("/lora-adapters", json=before)) == {"success": True}


@pytest.mark.parametrize(
    "lora",
    [[{"id": 2, "scale": 1}], [{"id": 0}], [{"id": 0, "scale": 1e9}], [{"id": 0, "scale": 1}] * 2],
)
def test_a_bad_choice_is_refused(http, lora):
    for path, body in (
        ("/v1/completions", {"prompt": "a", "lora": lora}),
        ("/lora-adapters", lora),
    ):
        response = http.post(path, json=body)
        assert response.status_code == 400 and "lora" in response.text, response.text


def test_a_lone_model_says_when_a_name_is_not_an_adapters(tmp_path):
    source = AdapterSource.read(adapters.write_peft(tmp_path / "pirate", adapters.draw(SHAPES)))
    loading = LoadSettings(threads=1, adapters=(source,), applies_adapters=False)
    paths = [str(families.write_folder(tmp_path / "base", "llama"))]
    with serving_files(paths, loading) as url, httpx2.Client(base_url=url) as http:
        misspelt, named = (complete(http, model=name) for name in ("pirat", "Pirate:latest"))

    assert (applied(misspelt), warning_codes(misspelt)) == ({}, ["unknown_model"])
    assert (applied(named), warning_codes(named)) == ({"pirate": 1}, [])


def test_the_flags_of_each_server(tmp_path):
    def read(*line):
        return [(a.name, str(a.path), a.scale) for a in launched(*line).loading.adapters]

    assert read("--lora-scaled", "a.gguf", "0.5", "m.gguf", "--lora", "b.gguf, c=x/d") == [
        ("a", "a.gguf", 0.5),
        ("b", "b.gguf", 1),
        ("c", "x/d", 1),
    ]
    assert read("--lora-scaled", "a.gguf:-2,b:.5") == [("a", "a.gguf", -2), ("b", "b", 0.5)]
    assert read("--lora", "a.gguf", "--loramult", "0.7") == [("a", "a.gguf", 0.7)]
    assert launched("--lora", "a", "--lora-init-without-apply").loading.usual_scales() == {}
    (odd := tmp_path / "r=8,lr:2").mkdir()
    assert read("--lora", odd) == [(odd.name, str(odd), 1)]
    (config := tmp_path / "sayso.toml").write_text("lora = ['a.gguf', 'x=b:2']")
    assert read("--config", config) == [("a", f"{tmp_path}/a.gguf", 1), ("x", f"{tmp_path}/b", 2)]
