"""The benchmark's own logic: fresh text, honest counting and the report."""

import json
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np
import pytest

from bench import ceilings, images, indexing, results, servers
from bench.calls import Call, Unit, credit
from bench.contest import Lineup
from bench.errors import BenchError
from bench.prose import Prose
from bench.random_model import draw
from bench.shapes import SHAPES, Tensor
from bench.workloads import WORKLOADS, Workload
from tests.support.tiny import finish


def count_words(text: str) -> int:
    return len(text.split())


def reply(prompt: int = 30, output: int = 8, **choice: object) -> bytes:
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    return json.dumps({"choices": [choice], "usage": usage}).encode()


def stream(*events: bytes) -> bytes:
    return b"".join(b"data: " + event + b"\n\n" for event in events)


RESULT = results.Result(
    workload="decode",
    unit=Unit.OUTPUT_TOKENS,
    sayso_rates=[180, 200, 220],
    peer_rates=[90, 50, 88],
    peer="llama-server",
    settings="-np 1",
    trial={"-np 1": 90.0, "-np 16": None},
)


def test_passages_never_open_alike_even_after_the_text_wraps_around() -> None:
    prose = Prose(count_words)

    passages = [prose.passage(2000).split() for _ in range(60)]

    assert {len(words) for words in passages} == {2000}
    assert len({words[0] for words in passages}) == len(passages)


def test_a_passage_is_measured_by_the_tokenizer_it_was_given() -> None:
    passage = Prose(len).passage(500)

    assert len(passage.rsplit(" ", 1)[0]) < 500 <= len(passage)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=list(WORKLOADS))
def test_rounds_are_reproducible_fresh_and_fit_their_context(workload: Workload) -> None:
    prose = Prose(count_words)
    first, second = workload.build(prose), workload.build(prose)

    assert first == workload.build(Prose(count_words))
    assert not any(call in first.calls for call in second.calls)
    for call in first.calls:
        assert call.prompt_tokens + int(str(call.body["max_tokens"])) < workload.context


def test_an_agent_appends_to_its_chat_but_for_one_interruption_and_one_edit() -> None:
    calls = WORKLOADS["agent"].build(Prose(count_words)).calls
    chats = [call.body["messages"] for call in calls if call.is_counted]
    changed = [
        [n for n, message in enumerate(before) if message != after[n]]
        for before, after in pairwise(chats)
    ]

    assert [credit(call, reply(9999, 24), Unit.TURNS) for call in calls] == [1, 1, 0, 1, 1, 1, 1]
    assert changed == [[], [], [], [5], []]
    assert chats[-1][5] == {"role": "user", "content": "Continue."}


def test_sayso_drafts_only_where_the_peer_may() -> None:
    for workload in WORKLOADS.values():
        command = servers.sayso(Path("m.gguf"), 2, 1024, workload.drafts).command
        may_draft = any("--spec-type" in settings for settings in workload.candidates)

        assert ("--no-speculation" not in command) == may_draft


def test_both_sides_get_the_draft_model_or_neither_does() -> None:
    given = {"model": Path("m.gguf"), "threads": 2, "score_python": None, "openvino": None}
    lineup = Lineup(**given, draft=Path("d.gguf"), peer_program=Path("llama-server"))

    for name, workload in WORKLOADS.items():
        theirs = [
            servers.llama_server(Path("peer"), Path("m.gguf"), 2, 1024, settings, lineup.draft)
            for settings in lineup.candidates(workload)
        ]
        assert ("d.gguf" in lineup.sayso(workload).command) == (name == "answers")
        assert any("d.gguf" in server.command for server in theirs) == (name == "answers")
        assert "d.gguf" in replace(lineup, peer_program=None).sayso(workload).command
    assert "draft" not in " ".join(replace(lineup, draft=None).candidates(WORKLOADS["answers"]))


@pytest.mark.parametrize("type", ["F16", "Q8_0", "Q4_K", "MXFP4"])
def test_random_weights_have_their_spread_and_no_two_rows_are_alike(type: str) -> None:
    tensor = Tensor((600, 2048), gguf.GGMLQuantizationType[type], 0.02)
    rows = draw(tensor, np.random.default_rng(0)).reshape(600, -1)
    values = gguf.dequantize(rows, tensor.type)

    assert values.std() == pytest.approx(0.02, rel=0.05) and abs(values.mean()) < 2e-4
    assert len({row.tobytes() for row in rows}) == 600


@pytest.mark.parametrize(
    ("name", "layers", "billions"),
    [("llama", 16, 1.24), ("hybrid", 24, 0.75), ("gemma4", 35, 4.63), ("gpt-oss", 24, 20.91)],
)
def test_a_shape_has_as_many_weights_as_the_published_text_model(name, layers, billions) -> None:
    count = sum(math.prod(tensor.shape) for tensor in SHAPES[name](layers).tensors.values())

    assert round(count / 1e9, 2) == billions


@pytest.mark.parametrize(("sharing", "matrices"), [(0, 3 + 3 + 1), (1, 3 + 1)])
def test_prefill_gets_no_credit_for_products_that_it_skips(tmp_path, sharing, matrices):
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "gemma4")
    writer.add_block_count(3)
    writer.add_shared_kv_layers(sharing)
    roles = ("attn_q", "attn_output", "ffn_up")
    for name in ["token_embd", *(f"blk.{n}.{role}" for n in range(3) for role in roles)]:
        writer.add_tensor(f"{name}.weight", np.zeros((32, 32), np.float32))
    finish(writer, path)

    assert ceilings.work_per_token(path) == (10 * 4096, matrices * 1024)


def test_work_is_what_the_reply_reports() -> None:
    call = Call(body={}, prompt_tokens=30, output_tokens=8)

    assert credit(call, reply(prompt=31), Unit.PROMPT_TOKENS) == 31
    assert credit(call, reply(), Unit.OUTPUT_TOKENS) == 8


def test_a_stream_is_counted_from_its_usage_event() -> None:
    payload = stream(b'{"choices": [{"text": "a"}], "usage": null}', reply(), b"[DONE]")

    assert credit(Call(body={"stream": True}), payload, Unit.OUTPUT_TOKENS) == 8


@pytest.mark.parametrize(
    ("call", "payload", "complaint"),
    [
        (Call(body={}, output_tokens=9), reply(), "8 output tokens"),
        (Call(body={}, prompt_tokens=31), reply(), "30 prompt tokens"),
        (Call(body={}, cached_tokens=29), reply(), "0 cached tokens"),
        (Call(body={}, logprobs=8), reply(logprobs=None), "0 logprobs"),
        (Call(body={}, json_fields=("a", "b")), reply(message={"content": '{"a": 1}'}), "fields"),
        (Call(body={}, json_fields=("a",)), reply(message={"content": '{"a": '}), "Malformed"),
        (Call(body={}), b'{"choices": []}', "Malformed"),
        (Call(body={"stream": True}), stream(reply()), "stream ended"),
        (Call(body={"stream": True}), stream(b'{"error": "full"}', b"[DONE]"), "full"),
    ],
)
def test_doing_less_than_asked_earns_nothing(call: Call, payload: bytes, complaint: str) -> None:
    with pytest.raises(BenchError, match=complaint):
        credit(call, payload, Unit.OUTPUT_TOKENS)


def test_every_slot_of_the_peer_gets_the_whole_context() -> None:
    server = servers.llama_server(Path("llama-server"), Path("m.gguf"), 2, 1024, "-np 16 -kvu")

    assert server.command[server.command.index("-c") + 1] == "16384"


def test_the_ratio_pairs_each_round_with_its_twin() -> None:
    table = results.to_markdown({}, [RESULT])

    assert "| 200 ±10% | 88 ±23% | **2.50x** (2.00 to 4.00) | 3 | llama-server `-np 1` |" in table


def test_a_later_run_can_reuse_the_settings() -> None:
    assert results.settings_in(results.to_json({}, [RESULT])) == {"decode": "-np 1"}


def test_indexing_has_the_same_passages_each_time_and_judges_the_worst_vector():
    texts = indexing.passages(2000)
    reference = np.eye(3, dtype=np.float32)

    assert texts == indexing.passages(2000) and len(set(texts)) == 2000
    assert {len(text.split()) for text in texts} == set(range(30, 131))
    assert indexing.least_cosine(
        np.float32([[2, 0, 0], [3, 4, 0], [0, 0, 1]]), reference
    ) == pytest.approx(0.8)
    with pytest.raises(BenchError, match="shape"):
        indexing.least_cosine(reference[:2], reference)


def test_a_photos_times_are_compared_only_for_about_as_many_tokens():
    rounds = [(images.Answer(2, 870), images.Answer(seconds, 868)) for seconds in (4, 5, 8)]

    assert "| llama-server | 5.00 | 868 | **2.50x** (2.00 to 4.00) |" in images.table(rounds, "")
    with pytest.raises(BenchError, match="1130"):
        images.table([(images.Answer(2, 870), images.Answer(5, 1130))], "")
