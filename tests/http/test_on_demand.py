"""Models that load when they are asked for, and leave when they are idle or in the way."""

import json
import logging
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx2
import psutil
import pytest

from sayso.errors import ModelError
from sayso.loading import budget, load
from sayso.loading.catalog import CatalogSettings, open_catalog
from sayso.loading.load import LoadSettings
from tests.models import families
from tests.support import tiny
from tests.support.command import SAYSO, listening
from tests.support.gate import gated
from tests.support.hub import REPOSITORY
from tests.support.serving import ok, serving_catalog, text, wait_until

TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"
CHAT = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 2, "stream": True}
RAW = {"prompt": "a", "max_tokens": 2, "stream": True}
STREAMS = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": RAW,
    "/v1/responses": {"input": "a", "max_output_tokens": 2, "stream": True},
    "/v1/messages": CHAT,
    "/api/chat": CHAT,
    "/api/generate": RAW,
    "/completion": RAW,
    "/api/extra/generate/stream": {"prompt": "a", "max_length": 2},
    "/api/oai/completions": RAW,
    "/worker_generate_stream": RAW,
}


class Server:
    def __init__(self, catalog, http):
        self.catalog, self.http, self.get = catalog, http, http.get

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def ask(self, model, **fields):
        return self.post("/v1/completions", model=model, prompt="a", max_tokens=3, seed=1, **fields)

    def statuses(self):
        return {entry["id"]: entry["status"] for entry in ok(self.get("/v1/models"))["data"]}

    def having(self, value):
        return {name for name, status in self.statuses().items() if status["value"] == value}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "model.gguf"
    families.write_gguf(path, "qwen3")
    return path


@pytest.fixture
def folder(tmp_path, original):
    (folder := tmp_path / "models").mkdir()
    for name in "abc":
        shutil.copy(original, folder / f"{name}.gguf")
    return folder


@pytest.fixture
def serve(folder):
    @contextmanager
    def serve(*named, loading=(), server=(), **listing):
        settings = LoadSettings(chat_template=TEMPLATE, **families.LOADING | dict(loading))
        catalog = open_catalog(named, (), settings, CatalogSettings(**{"folder": folder} | listing))
        with (
            serving_catalog(catalog, **dict(server)) as url,
            httpx2.Client(base_url=url, timeout=60) as http,
        ):
            yield Server(catalog, http)

    return serve


@pytest.fixture
def later():
    with ThreadPoolExecutor(16) as threads:
        yield threads.submit


def test_a_folder_is_listed_and_described_without_a_load(serve, folder, original):
    families.write_folder(folder / "tensors", "qwen3")
    for name in ("vision/m-Q8_0.gguf", "vision/mmproj-F16.gguf", "o/r/x.gguf", "o/r/y.gguf"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, folder / name)
    families.write_gguf(folder / "parts.gguf", "qwen3", split_max_tensors=15)
    for name in (".hidden.gguf", "notes.txt", "line\nbreak.gguf"):
        (folder / name).touch()
    os.mkfifo(folder / "pipe.gguf")
    names = {"a", "b", "c", "parts", "tensors", "vision", "o/r/x", "o/r/y"}

    with serve() as server:
        assert {entry["name"] for entry in ok(server.get("/api/tags"))["models"]} == names
        shown, props = ok(server.post("/api/show", model="A:latest")), server.get("/props?model=a")
        assert ok(props)["is_sleeping"] and ok(server.get("/slots?model=a")) == []
        assert ok(server.get("/api/ps"))["models"] == [] and server.having("unloaded") == names
        assert server.ask(None).json()["error"]["code"] == "model_required"

        shutil.move(folder / "b.gguf", folder / "new.gguf")
        assert [ok(server.ask(name))["model"] for name in ("a", "new", None)] == ["a", "new", "new"]
        assert [ok(server.ask(name))["model"] for name in ("a.gguf", " a ")] == ["a", "a"]
        assert ok(server.post("/api/show", model="a")) == shown and "b" not in server.statuses()


def test_ollamas_own_folder_is_listed_under_its_names(serve, tmp_path, original, caplog):
    (store := tmp_path / "store").joinpath("blobs").mkdir(parents=True)
    shutil.copy(original, store / "blobs" / f"sha256-{'0' * 64}")

    def write(place, *kinds, digest=f"sha256:{'0' * 64}"):
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{k}", "digest": digest} for k in kinds
        ]
        (path := store / "manifests" / place).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))

    write("registry.ollama.ai/library/tiny/latest", "model", "template")
    write("registry.ollama.ai/me/tiny/v1", "model")
    write("hf.co/Owner/Repo/Q8_0", "model")
    write("registry.ollama.ai/library/tiny/tuned", "model", "adapter")
    write("registry.ollama.ai/library/tiny/cloud")
    write("registry.ollama.ai/library/tiny/elsewhere", "model", digest="../../models/a.gguf")

    with serve(folder=store) as server:
        assert set(server.statuses()) == {"tiny:latest", "me/tiny:v1", "hf.co/Owner/Repo:Q8_0"}
        assert ok(server.ask("tiny"))["model"] == "tiny:latest"
    assert "not a Modelfile's TEMPLATE" in caplog.text


def test_the_log_names_the_model_that_a_warning_or_a_bad_file_is_about(serve, folder, caplog):
    (folder / "b.gguf").write_text("<html>")
    with serve(loading={"context_size": 100_000}) as server:
        for _ in range(2):
            assert len(ok(server.get("/api/tags"))["models"]) == 2
        assert "not a GGUF file" in server.statuses()["b"]["error"]
        ok(server.ask("a"))

    unreadable, warning = caplog.messages
    assert unreadable.startswith("Cannot load b: ") and warning.startswith("a: The context size")


def test_a_request_cannot_name_a_path_or_start_a_download(serve, folder, original, hub):
    hub.files["m.gguf"] = original.read_bytes()
    names = (str(original), str(folder / "a.gguf"), "../models/a.gguf", "./a", ".", REPOSITORY)
    with serve() as server:
        for name in names:
            assert server.ask(name).status_code == 404
            assert server.post("/models/load", model=name).status_code == 404
            assert "--allow-download" in server.post("/api/pull", model=name).json()["error"]
        assert ok(server.post("/api/pull", model="a", stream=False)) == {"status": "success"}
        assert not server.having("loaded") and not hub.downloads


def test_streams_wait_aloud_for_one_load_while_health_answers(serve, may_load, later):
    heard = threading.Barrier(len(STREAMS) + 1)

    def listen(path, body):
        with server.http.stream("POST", path, json=body | {"model": "a"}) as response:
            pieces = response.iter_bytes()
            early = next(pieces)
            heard.wait(60)
            return early, b"".join(pieces)

    with serve(server={"ping_seconds": 0.02}) as server:
        streams = [later(listen, *item) for item in STREAMS.items()]
        heard.wait(60)
        assert ok(server.get("/health")) and server.having("loading") == {"a"}
        may_load.set()

        for early, rest in (stream.result() for stream in streams):
            assert early and b'"sayso"' not in early and b'"sayso"' in rest
        assert 'sayso_model_loads_total{model="a"} 1.0' in server.get("/metrics").text


def test_a_load_that_fails_late_ends_each_stream_with_the_cause(serve, folder, may_load, later):
    heard = threading.Barrier(len(STREAMS) + 1)

    def listen(path, body):
        with server.http.stream("POST", path, json=body | {"model": "a"}) as response:
            heard.wait(60)
            return response.read()

    with serve(server={"ping_seconds": 0.02}) as server:
        streams = [later(listen, *item) for item in STREAMS.items()]
        heard.wait(60)
        (folder / "a.gguf").write_bytes(b"")
        may_load.set()

        assert all(b"Cannot load a: " in stream.result() for stream in streams)


def test_a_model_that_fails_to_load_fails_only_its_own_requests(serve, folder, original):
    (folder / "b.gguf").write_bytes(original.read_bytes()[:5000])
    with serve(most_loaded=1) as server:
        ok(server.ask("a"))
        refusal = server.ask("b", stream=True)
        error = refusal.json()["error"]

        assert (refusal.status_code, error["code"]) == (500, "model_load_failed")
        assert "Cannot load b" in error["message"] and "cut off" in error["message"]
        assert server.statuses()["b"].items() >= {"failed": True, "error": error["message"]}.items()
        assert server.having("loaded") == {"a"} and ok(server.get("/health"))
        assert len(ok(server.get("/api/tags"))["models"]) == 2

        shutil.copy(original, folder / "b.gguf")
        assert ok(server.ask("b")) and server.statuses()["b"] == {"value": "loaded", "args": []}


def test_the_least_recently_used_goes_and_comes_back_with_the_same_bits(serve, folder, caplog):
    caplog.set_level(logging.INFO, "sayso")
    with serve(folder / "b.gguf", most_loaded=2) as server:
        first = ok(server.ask("b", logprobs=1))
        ok(server.ask("a")), ok(server.ask("c"))
        assert server.having("loaded") == {"a", "c"}

        ok(server.ask("a"))
        again = ok(server.ask("b", logprobs=1))
        assert server.having("loaded") == {"a", "b"} and again["choices"] == first["choices"]
        metrics = server.get("/metrics").text

    assert 'sayso_generated_tokens_total{model="c"} 3.0' in metrics
    assert 'sayso_model_loaded{model="c"} 0.0' in metrics
    assert "Unloaded b, since c needs the room." in caplog.messages
    assert sum(message.startswith("a /v1/completions") for message in caplog.messages) == 2


def test_the_memory_budget_unloads_too_and_is_never_overdrawn(serve, folder, monkeypatch):
    for module in (budget, load):
        monkeypatch.setattr(module, "memory_in_use", lambda: 0)
    settings = LoadSettings(**families.LOADING)
    one = load.prepare("a", folder / "a.gguf", settings).plan.footprint.least
    program, room = budget.plan_budget([], settings).program, one * 5 // 2

    with serve(loading={"memory": program + room}) as server:
        for name in "abac":
            ok(server.ask(name))
            assert sum(entry["size"] for entry in ok(server.get("/api/ps"))["models"]) <= room
        assert server.having("loaded") == {"a", "c"}
    with serve(loading={"memory": program + one - 1}) as server:
        message = server.ask("a").json()["error"]["message"]
        assert message.startswith("Cannot load a: ") and "--memory" in message


def test_a_running_request_keeps_its_model_and_cannot_starve_another(serve, later):
    with serve(most_loaded=1) as server:
        expected, listed = text(ok(server.ask("a"))), server.catalog.named("a")
        with gated(listed.model) as gate:
            running = later(server.ask, "a")
            gate.wait_for_step()
            ok(server.post("/models/unload", model="a"))
            other = later(server.ask, "b")
            wait_until(lambda: server.catalog.pool._draining)
            newcomer = later(server.ask, "a")
            wait_until(lambda: len(server.catalog.pool._waiting) == 2)
            assert server.having("loaded") == {"a"} and server.having("loading") == {"b"}
        del gate

        assert [text(ok(each.result())) for each in (running, other, newcomer)] == [expected] * 3
        assert listed.loads == 2 and server.having("loaded") == {"a"}


def test_a_crowd_that_loads_and_unloads_at_random_always_gets_its_answer(serve, folder, later):
    (folder / "broken.gguf").touch()

    def client(seed):
        choose = random.Random(seed).choice
        for _ in range(3):
            name, route = choose("abc"), choose(["/models/load", "/models/unload", "/api/generate"])
            server.post(route, model=choose([*"abc", "broken"]), keep_alive=choose([0, 0.01, -1]))
            assert text(ok(server.ask(name))) == expected
            assert len(server.catalog.pool.in_memory()) <= 2

    with serve(most_loaded=2) as server:
        expected = text(ok(server.ask("a")))
        for each in [later(client, seed) for seed in range(4)]:
            each.result()
        assert ok(server.get("/health"))


def test_a_draft_model_is_the_first_models_alone_and_is_downloaded_once(serve, folder, hub):
    hub.files["draft.gguf"] = (folder / "b.gguf").read_bytes()
    with serve(folder / "a.gguf", loading={"model_draft": REPOSITORY}, most_loaded=1) as server:
        hub.files["draft.gguf"] = b"a later revision"
        for name in "ba":
            ok(server.ask(name))
            assert ("drafts from" in server.catalog.named(name).model.summary) == (name == "a")
    assert hub.downloads == ["draft.gguf"]
    with pytest.raises(ModelError, match="none is named"), serve(loading={"model_draft": "x"}):
        pass


def test_a_client_that_leaves_the_queue_costs_no_model_its_place(serve, later):
    with serve(most_loaded=1, server={"max_requests": 2}) as server:
        ok(server.ask("a"))
        with gated(server.catalog.named("a").model) as gate:
            running = later(server.ask, "a")
            gate.wait_for_step()
            impatient = later(server.http.post, "/tokenize", json=RAW | {"model": "b"}, timeout=1)
            wait_until(lambda: server.having("loading"))
            assert server.ask("c").status_code == 429
            assert isinstance(impatient.exception(), httpx2.ReadTimeout)
            wait_until(lambda: not server.having("loading"))

        assert ok(running.result()) and server.having("loaded") == {"a"}


def test_a_request_that_waits_for_a_load_is_told_when_the_server_stops(serve, may_load, later):
    with serve() as server:
        waiting = later(server.ask, "a")
        wait_until(lambda: server.having("loading"))
        later(server.catalog.close)
        refusal = waiting.result()
        may_load.set()

    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "shutting_down")


def test_load_and_unload_by_hand(serve, may_load):
    with serve(autoloads=False) as server:
        assert server.ask("a").json()["error"]["code"] == "model_not_loaded"
        for _ in range(2):
            assert ok(server.post("/models/load", model="a")) == {"success": True}
        assert server.statuses()["a"] == {"value": "loading", "args": [], "progress": 0}
        may_load.set()
        assert ok(server.ask("a"))

        for _ in range(2):
            assert ok(server.post("/models/unload", model="a")) == {"success": True}
        assert not server.catalog.pool.in_memory() and server.having("unloaded") == set("abc")


def test_an_idle_model_sleeps_though_it_is_watched_and_wakes_when_asked(serve, folder):
    def is_asleep():
        for path in ("/health", "/metrics", "/slots", "/api/ps", "/api/extra/perf"):
            assert server.get(path).status_code == 200
        assert ok(server.get("/api/v1/config/max_context_length")) == {"value": 96}
        return ok(server.get("/props"))["is_sleeping"]

    with serve(folder / "a.gguf", folder=None, idle_seconds=0.3) as server:
        wait_until(is_asleep)
        assert is_asleep() and server.having("sleeping") == {"a"}
        assert ok(server.ask("any"))["model"] == "a" and server.catalog.named("a").loads == 2


def test_keep_alive_sets_when_a_model_goes(serve):
    def seconds_left(**fields):
        reply = ok(server.post("/api/generate", model="a", **RAW | {"stream": False} | fields))
        ends = [entry["expires_at"] for entry in ok(server.get("/api/ps"))["models"]]
        left = [(datetime.fromisoformat(end) - datetime.now(UTC)).total_seconds() for end in ends]
        return reply, next(iter(left), None)

    with serve(idle_seconds=500) as server:
        reply, left = seconds_left()
        assert 480 < left <= 500 and 0 < reply["load_duration"] < reply["total_duration"]
        for given, seconds in {
            "1h30m": 5400,
            " 2M ": 120,
            "300": 300,
            99.5: 99.5,
            None: 99.5,
        }.items():
            reply, left = seconds_left(keep_alive=given)
            assert seconds - 20 < left <= seconds and reply["load_duration"] == 0
        assert all(seconds_left(keep_alive=given)[1] > 1e9 for given in (-1, "-1m", 10**400))
        for bad in ("", "5 parsecs", "m", True, [1]):
            assert "keep_alive" in server.post("/api/chat", keep_alive=bad).json()["error"]

        assert seconds_left(keep_alive="0s")[1] is None
        assert ok(server.post("/api/chat", model="a"))["done_reason"] == "load"
        assert server.having("loaded") == {"a"}
        reply, left = seconds_left(prompt="", keep_alive=0)
        assert (reply["done_reason"], left) == ("unload", None)


def test_a_first_request_already_gets_its_models_own_defaults(serve, folder):
    families.write_folder(folder / "advised", "qwen3")
    (folder / "advised/generation_config.json").write_text('{"top_k": 7}')
    with serve(loading={"sampling_defaults": "model"}) as server:
        reply = ok(server.post("/completion", model="advised", prompt="a", n_predict=1))

    assert reply["generation_settings"]["top_k"] == 7


def test_an_allowed_model_is_pulled_listed_and_there_after_a_restart(serve, original, hub):
    hub.files["Tiny-Q8_0.gguf"] = original.read_bytes()
    with serve(folder=None, downloads=("owner/*",)) as server:
        assert server.post("/api/pull", model="other/repo").status_code == 403
        assert server.ask(REPOSITORY).status_code == 404 and not hub.downloads
        assert "no such model" in server.post("/api/pull", model="owner/none").text

        pulled = server.post("/api/pull", name=f"hf.co/{REPOSITORY}:q8_0")
        first, *_, counts, last = map(json.loads, pulled.text.splitlines())
        assert (first["status"], last["status"]) == ("pulling manifest", "success")
        assert counts["completed"] == counts["total"] == original.stat().st_size
        assert ok(server.ask(f"hf.co/{REPOSITORY}:q8_0"))["model"] == f"{REPOSITORY}:Q8_0"
    hub.failure = 500, "Down"
    with serve(folder=None, downloads=("*",)) as server:
        assert ok(server.ask(REPOSITORY))
    with serve(folder=None, downloads=("other/*",)) as server:
        assert not server.statuses()


def test_unloading_gives_the_memory_back_whoever_has_used_the_model(tmp_path, smollm_folder):
    """It is loaded at the start, so the collector has frozen its objects."""
    weights = {
        name: weight.repeat(300, int("down" in name)) if ".mlp." in name else weight
        for name, weight in tiny.tensors().items()
    }
    path = tiny.write_folder(tmp_path / "m", smollm_folder, weights, intermediate_size=96 * 300)
    command = [*SAYSO, "serve", path, "--port", 0, "-t", 1, "--quantize", "none"]
    with (
        listening(command, tmp_path / "log") as (process, url),
        httpx2.Client(base_url=url) as http,
    ):
        resident = lambda: psutil.Process(process.pid).memory_info().rss  # noqa: E731
        for route, body in STREAMS.items():
            assert http.post(route, json=body | {"genkey": "k"}, timeout=60).status_code == 200
        loaded = resident()
        ok(http.post("/models/unload", json={"model": "m"}, timeout=60))
        unloaded = resident()
        ok(http.post("/api/generate", json=RAW | {"stream": False, "keep_alive": 0.1}, timeout=60))
        wait_until(lambda: "idle for 0.1 s" in (tmp_path / "log").read_text())

        size = sum(weight.nbytes for weight in weights.values())
        assert unloaded < loaded - size and resident() < unloaded + size / 4
