import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

from tests.support.data import MONTHS, QUESTION, long_text
from tests.support.serving import events, joined, ok, text, wait_until

ENDLESS = {"max_tokens": 1900, "ignore_eos": True, "stream": True}


def complete(cluster, prompt, **fields):
    return cluster.post("/v1/completions", json={"prompt": prompt, "max_tokens": 1} | fields)


def replica_of(response):
    return response.headers["x-sayso-replica"]


def prompts_by_replica(cluster):
    prompts = [f"Story {number}." for number in range(24)]
    return {replica_of(complete(cluster, prompt)): prompt for prompt in prompts}


def test_answers_equal_a_single_servers_streamed_or_not(cluster, http):
    prompts = prompts_by_replica(cluster)
    assert len(prompts) == 2
    for prompt in prompts.values():
        fields = {"max_tokens": 12, "seed": 7, "logprobs": 2}
        alone = ok(complete(http, prompt, **fields))

        assert ok(complete(cluster, prompt, **fields))["choices"] == alone["choices"]
        assert joined(events(complete(cluster, prompt, **fields, stream=True))) == text(alone)


def test_requests_that_share_a_prefix_reuse_it(cluster):
    replies = [ok(complete(cluster, f"{long_text(3)} Ending {n}")) for n in range(6)]

    assert all(reply["sayso"]["context"]["processed"] <= 2 for reply in replies[1:])


def test_a_stream_arrives_as_it_is_made_and_a_disconnect_cancels_it(cluster):
    body, headers = {"prompt": MONTHS} | ENDLESS, {"x-request-id": "leaver"}
    with cluster.stream("POST", "/v1/completions", json=body, headers=headers) as response:
        next(response.iter_lines())

    wait_until(lambda: re.search("leaver: .* ended by", cluster.log()))
    assert re.search("leaver: .* ended by cancelled", cluster.log())
    assert "Traceback" not in cluster.log()


def test_kobolds_check_and_abort_reach_the_generation(cluster):
    for number in range(3):
        key = {"genkey": f"KCPP{number}"}
        body = {"prompt": f"Story {number}", "max_length": 1500, "ban_eos_token": True} | key
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(cluster.post, "/api/v1/generate", json=body)
            wait_until(
                lambda key=key: (
                    ok(cluster.post("/api/extra/generate/check", json=key))["results"]
                    != [{"text": ""}]
                )
            )
            assert ok(cluster.post("/api/extra/abort", json=key))["success"] == "true"
        assert ok(reply.result())["sayso"]["stops"] == [{"cause": "cancelled"}]


def test_a_stored_response_is_found_again(cluster):
    client = OpenAI(base_url=f"{cluster.base_url}/v1", api_key="key", max_retries=0)
    for number in range(6):
        first = client.responses.create(model="m", input=f"Hi {number}", max_output_tokens=2)
        second = client.responses.create(
            model="m", input="More", previous_response_id=first.id, max_output_tokens=2
        )
        assert second.usage.input_tokens > first.usage.input_tokens
        assert client.responses.retrieve(first.id).output_text == first.output_text


def test_refusals_are_the_servers_own(cluster):
    keyless = cluster.post("/v1/chat/completions", json=QUESTION, headers={"x-api-key": ""})
    broken = cluster.post("/api/v1/generate", content=b"{")
    metrics = cluster.get("/metrics")

    assert keyless.status_code == 401
    assert broken.status_code == 400 and "not valid JSON" in broken.json()["detail"]["msg"]
    assert metrics.status_code == 400 and "/metrics" in metrics.json()["error"]["message"]
    assert "<title>sayso" in cluster.get("/").text


def test_a_killed_replica_is_replaced_while_the_other_serves(cluster):
    (victim, doomed), (survivor, spared) = prompts_by_replica(cluster).items()
    pid = int(re.search(rf"pid=(\d+)\).*Replica {victim} of", cluster.log())[1])

    with cluster.stream("POST", "/v1/completions", json={"prompt": doomed} | ENDLESS) as response:
        lines = response.iter_lines()
        next(lines)
        os.kill(pid, signal.SIGKILL)
        last = [line for line in lines if line][-1]

    assert json.loads(last.removeprefix("data: "))["error"]["code"] == "replica_lost"
    assert replica_of(complete(cluster, spared)) == survivor
    assert complete(cluster, doomed).status_code == 200
    wait_until(lambda: prompts_by_replica(cluster).keys() - {survivor, victim}, seconds=180)
