"""sayso batch"""

import fcntl
import json
import logging
import random
import signal

import httpx2
import pytest
from typer.testing import CliRunner

from sayso.cli import app
from sayso.errors import SaysoError
from sayso.loading.settings import LoadSettings
from tests.models import families, retrievers
from tests.support import adapters
from tests.support.command import SAYSO, started
from tests.support.serving import ok, serving_files, wait_until

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
MESSAGES = [{"role": "user", "content": "Héllo, 世界"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return families.write_folder(tmp_path_factory.mktemp("batch") / "tiny", "llama")


def request(custom_id, url="/v1/completions", **body):
    body = (
        {"prompt": f"Line {custom_id}", "max_tokens": 3, "seed": 1} | body
        if "v1/com" in url
        else body
    )
    line = {"custom_id": str(custom_id), "method": "POST", "url": url, "body": body}
    return json.dumps(line, ensure_ascii=False)


@pytest.fixture
def batch(tmp_path, folder):
    def run(lines, *flags, encoding="utf-8"):
        source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
        source.write_bytes("\r\n".join(lines).encode(encoding))
        line = ["batch", source, "-o", output, "-m", folder, "-t", 1, "--chat-template", TEMPLATE]
        result = CliRunner().invoke(app, list(map(str, [*line, *flags])), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        run.notes = result.stderr
        return read(output)

    yield run
    logging.getLogger("sayso.requests").setLevel(logging.NOTSET)


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def body(result):
    assert result["error"] is None, result
    return result["response"]["body"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_route_answers_as_the_server_does(batch, folder, encoding):
    usual = {"model": "gpt-4o", "seed": 2}
    asked = [
        ("/v1/chat/completions", usual | {"messages": MESSAGES, "max_tokens": 4}, "choices"),
        ("/v1/completions", usual | {"prompt": "a", "max_tokens": 2, "logprobs": 1}, "choices"),
        ("/v1/embeddings", {"input": ["a", "b"]}, "data"),
        ("/v1/messages", usual | {"messages": MESSAGES, "max_tokens": 4}, "content"),
        ("/v1/responses", usual | {"input": "a", "max_output_tokens": 16}, "status"),
    ]
    lines = [request(number, url, **fields) for number, (url, fields, _) in enumerate(asked)]
    results = batch(lines, encoding=encoding)

    assert [result["custom_id"] for result in results] == list("01234")
    with serving_files([str(folder)], LoadSettings(threads=1, chat_template=TEMPLATE)) as server:
        for result, (url, fields, key) in zip(results, asked, strict=True):
            assert body(result)[key] == ok(httpx2.post(server + url, json=fields))[key]
    assert "5 of 5 lines done, 0 with an error" in batch.notes


def test_a_bad_line_gets_its_own_error(batch):
    bad = {
        '{"custom_id": "cut': "not valid JSON",
        "[1]": "one JSON object",
        '{"url": "/v1/completions", "body": {}}': "custom_id must be given",
        request("first", seed=2): "Line 1 has the same custom_id",
        request("a", "/models/unload"): "url must be one of",
        request("b").replace("POST", "GET"): "method must be POST",
        request("c").replace('"body"', '"params"'): "params is not one of",
        '{"custom_id": "d", "url": "/v1/completions", "body": "a"}': "body must be",
        request("e", stream=True): "cannot stream",
        request("f", temperature=-1): "temperature",
        request("g", prompt=[1] * 300): "maximum context length",
        request("h", "/v1/messages", messages=[]): "messages",
    }
    first, *errors, last = batch([request("first"), "", *bad, request("last")])

    assert (
        body(first)["usage"]["completion_tokens"] == body(last)["usage"]["completion_tokens"] == 3
    )
    for number, (result, cause) in enumerate(zip(errors, bad.values(), strict=True), 3):
        assert cause in result["error"]["message"] and result["error"]["line"] == number
    assert [e["response"] and e["response"]["status_code"] for e in errors[-4:]] == [
        None,
        *[400] * 3,
    ]
    assert "14 of 14 lines done, 12 with an error" in batch.notes


def test_prefixes_are_shared_however_the_lines_are_shuffled(batch):
    """The cache holds only two of the eight."""
    documents = ["".join(random.Random(seed).choices("bcdefgh ", k=128)) for seed in range(8)]
    lines = [request(n, prompt=f"{documents[n % 8]}{n}", max_tokens=1) for n in range(64)]
    results = batch(lines, "--kv-memory", "600KB", "-c", 192, "--parallel", 1)

    reused = [body(result)["sayso"]["context"]["reused"] >= 128 for result in results]
    assert sum(reused) >= 64 - 2 * 8


def test_lines_choose_adapters_and_take_the_flags_defaults(batch, tmp_path):
    pairs = adapters.draw({"lm_head.weight": (300, 256)})
    flags = ["--lora", adapters.write_peft(tmp_path / "mine", pairs), "--lora-init-without-apply"]
    lines = [request(name, model=name, max_tokens=None) for name in ("tiny", "mine")]
    plain, adapted = map(body, batch(lines, *flags, "-n", 2))

    assert ("adapters" in plain["sayso"], adapted["sayso"]["adapters"]) == (False, {"mine": 1})
    assert plain["usage"]["completion_tokens"] == 2


def test_a_second_model_takes_its_own_lines(batch, tmp_path):
    (reranker := tmp_path / "ranker").mkdir()
    lines = [
        request(0, "/v1/rerank", query="a", documents=["b", "c"]),
        request(1, "/v1/score", model="ranker", text_1="a", text_2=["b", "c"]),
        request(2, model="absent"),
    ]
    ranked, scored, absent = batch(lines, "-m", retrievers.write_xlm_reranker(reranker))

    scores = [each["relevance_score"] for each in body(ranked)["results"]]
    assert scores == sorted((each["score"] for each in body(scored)["data"]), reverse=True)
    assert absent["error"]["code"] == "model_not_found"


def test_it_resumes_from_wherever_the_file_was_cut(batch, tmp_path):
    lines = [request(0), "{", "{", request(1), request(2)]
    whole, output = batch(lines), tmp_path / "out.jsonl"
    data = output.read_bytes()
    first_end = data.index(b"\n") + 1

    for size in (3, first_end - 1, first_end + 40, len(data)):
        output.write_bytes(data[:size])
        resumed = batch(lines)
        assert output.read_bytes().startswith(data[: data.rfind(b"\n", 0, size) + 1])
        assert [(r["id"], r["error"]) for r in resumed] == [(r["id"], r["error"]) for r in whole]
        assert body(resumed[-1])["choices"] == body(whole[-1])["choices"]


def test_after_kills_nothing_is_lost_or_repeated(batch, tmp_path, folder):
    lines = [request(number, max_tokens=8) for number in range(150)]
    (source := tmp_path / "in.jsonl").write_text("\n".join(lines))
    (output := tmp_path / "out.jsonl").touch()
    flags = ["-o", output, "-m", folder, "-t", 1, "--parallel", 2, "--chat-template", TEMPLATE]

    for sent, code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        size = output.stat().st_size
        with started([*SAYSO, "batch", source, *flags], tmp_path / "log") as process:
            wait_until(lambda size=size: output.stat().st_size > size + 5000)
            process.send_signal(sent)
            assert process.wait(60) == code
    earlier = output.read_bytes().splitlines()
    results = batch(lines)

    [resuming, stopped] = (tmp_path / "log").read_text().splitlines()
    assert resuming.startswith("Resuming") and stopped.startswith(f"Stopped at {len(earlier)} of")
    assert [result["custom_id"] for result in results] == list(map(str, range(150)))
    assert all(map(body, results)) and set(earlier) < set(output.read_bytes().splitlines())
    assert f"{150 - len(earlier)} answered" in batch.notes


def test_a_mended_line_is_answered_and_the_rest_are_kept(batch):
    kept, _ = batch([request(0), request(1, temperature=-1)])
    new, same, mended = batch([request("new"), request(0), request(1)])

    assert same == kept and body(new) and body(mended)


def test_no_file_is_spoiled(batch, tmp_path):
    output = tmp_path / "out.jsonl"

    def refused(cause, lines, *flags):
        before = output.read_bytes()
        with pytest.raises(SaysoError, match=cause):
            batch(lines, *flags)
        assert output.read_bytes() == before

    batch([request(0)])
    refused("the result of another request", [request(1)])
    refused("another model, or from other settings", [request(0), request(1)], "--quantize", "none")
    refused("has no requests", [" "])
    refused("no usable line. Line 1: The line is not valid JSON", ["[", "{},", "]"])
    refused("both the input and the output", [request(0)], "-o", tmp_path / "in.jsonl")
    refused("must be a file", [request(0)], "-o", tmp_path)
    with output.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        refused("Another sayso batch", [request(0)])
    for notes in ("my notes", "my notes\n"):
        output.write_text(notes)
        refused("did not write", [request(0)])
