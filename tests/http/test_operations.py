import asyncio
import gc
import random
import sys
import time

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from sayso.loading.load import LoadSettings, load_model
from tests.support.data import QUESTION, TOOLS, long_text
from tests.support.serving import events, ok, serving, wait_until


def test_metrics_count_what_the_replies_reported(quick):
    body = {"prompt": long_text(2), "max_tokens": 5, "ignore_eos": True, "cache_salt": "metrics"}
    with serving(quick) as url, httpx2.Client(base_url=url) as http:
        replies = [ok(http.post("/v1/completions", json=body)) for _ in range(2)]
        http.post("/v1/completions", json={"n": 0})
        families = text_string_to_metric_families(http.get("/metrics").text)
    figures = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    prompt = replies[0]["usage"]["prompt_tokens"]

    assert figures["sayso_prompt_tokens_total", quick.name] == 2 * prompt
    assert figures["sayso_reused_tokens_total", quick.name] == prompt - 1
    assert figures["sayso_generated_tokens_total", quick.name] == 10
    assert figures["sayso_time_to_first_token_seconds_count", quick.name] == 2
    assert figures["sayso_token_gap_seconds_count", quick.name] > 0
    assert figures["sayso_responses_total", "", "/v1/completions", "400"] == 1
    assert figures["sayso_kv_usage_ratio", quick.name] == 0


def test_a_request_id_is_kept_if_it_is_harmless(quick_http):
    def id_for(offered):
        return quick_http.get("/health", headers={"x-request-id": offered}).headers["x-request-id"]

    assert id_for("job-17") == "job-17"
    assert id_for("a b%s").isalnum() and id_for("x" * 65) != id_for("x" * 65)


def test_the_description_has_every_dialect_and_its_page_needs_no_network(quick_http):
    paths = ok(quick_http.get("/openapi.json"))["paths"]
    page = quick_http.get("/docs").text

    for path in (
        "/v1/responses",
        "/api/v1/generate",
        "/infill",
        "/api/oai/chooses",
        "/count_token",
    ):
        assert "requestBody" in paths[path]["post"] and path in page
    assert "://" not in page.replace(str(quick_http.base_url), "") and "<script" not in page


def test_if_the_engine_dies_clients_get_errors_and_health_fails(tiny_folder):
    model = load_model(tiny_folder, LoadSettings(threads=1))
    step, steps = model.engine.runtime.step, iter(range(3))

    def dying(feeds):
        next(steps)
        return step(feeds)

    model.engine.runtime.step = dying
    body = {"prompt": "a", "max_tokens": 50, "ignore_eos": True}
    with serving(model) as url, httpx2.Client(base_url=url) as http:
        streamed = events(http.post("/v1/completions", json=body | {"stream": True}))
        later = http.post("/v1/completions", json=body)

        assert "engine has stopped" in streamed[-1]["error"]["message"]
        assert later.status_code == 500 and "engine has stopped" in later.text
        assert http.get("/health").status_code == 503


def mixed_request(chance):
    prompt = long_text(chance.randint(1, 6)) + str(chance.random())
    count = chance.randint(1, 40)
    return chance.choice(
        [
            ("/v1/completions", {"prompt": prompt, "max_tokens": count, "n": 3, "stream": True}),
            ("/v1/completions", {"prompt": [prompt, "a"], "max_tokens": count, "logprobs": 2}),
            ("/v1/completions", {"prompt": prompt, "guided_regex": "[a-z ]{9}", "stop": "e"}),
            ("/v1/completions", {"prompt": long_text(30)}),
            ("/v1/chat/completions", {"messages": QUESTION, "tools": TOOLS, "max_tokens": count}),
            ("/v1/embeddings", {"input": [prompt, "b"]}),
            ("/completion", {"prompt": prompt, "n_predict": 400, "stream": True}),
            ("/api/v1/generate", {"prompt": prompt, "max_length": count, "banned_tokens": ["the"]}),
        ]
    )


async def soak(url, seed):
    chance = random.Random(seed)

    async def user(http):
        for _ in range(12):
            path, body = mixed_request(chance)
            patience = (
                chance.choice([60, chance.random() / 20]) if "n_predict" not in body else 0.02
            )
            try:
                response = await asyncio.wait_for(http.post(path, json=body), patience)
            except TimeoutError:
                assert patience < 60
            else:
                assert response.status_code == 200 or "context_length_exceeded" in response.text

    async with httpx2.AsyncClient(base_url=url, timeout=60) as http:
        await asyncio.gather(*(user(http) for _ in range(8)))


def test_a_soak_ends_with_every_page_free_flat_memory_and_an_idle_cpu(tiny_folder):
    model = load_model(tiny_folder, LoadSettings(threads=2, kv_memory=600_000))
    blocks = []
    with serving(model) as url:
        for seed in range(3):
            asyncio.run(soak(url, seed))
            wait_until(lambda: not model.engine.unfinished())
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        time.sleep(0.2)
        busy = time.process_time()
        time.sleep(0.5)
        busy = time.process_time() - busy

        assert model.engine.runtime.cache.usage() == 0 and model.engine.failure is None
    model.engine.close()
    assert blocks[2] - blocks[1] < 2000  # one request that was kept holds hundreds
    assert busy < 0.05
