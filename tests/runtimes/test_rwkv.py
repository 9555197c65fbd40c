import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import sayso
from sayso._kernels import instruction_sets
from sayso.text.world import read_world
from tests.runtimes.rwkv_cases import EXPECTED, TEXTS, TOKENS, tensors
from tests.support.data import STORY, long_text
from tests.support.gate import gated

OPTIONS = {"max_tokens": 8, "seed": 1, "logprobs": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def expected():
    return json.loads(EXPECTED.read_text())


@pytest.fixture(scope="module", params=[4, 7])
def rwkv(request, rwkv_files):
    with sayso.load(rwkv_files / f"{request.param}.safetensors") as model:
        yield model


def logprobs(path, **settings):
    with sayso.load(path, **settings) as model:
        [choice] = model.generate(TOKENS, max_tokens=0, prompt_logprobs=0).choices
    return np.array([score.logprob for score in choice.prompt_scores])


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("name", ["4.safetensors", "7.safetensors", "7.gguf"])
def test_logprobs_match_the_rwkv_package(rwkv_files, expected, monkeypatch, isa, name):
    monkeypatch.setenv("SAYSO_ISA", isa)

    assert logprobs(rwkv_files / name, quantize="none") == pytest.approx(
        expected[name[0]], abs=1e-3
    )


def test_ai00s_file_is_read_and_quantized(tmp_path, expected):
    converted = {
        name: np.ascontiguousarray(values.T if name[-1] in "12" else values, np.float16)
        for name, values in tensors(7).items()
    }
    save_file(converted, tmp_path / "model.st")

    assert 0 < np.abs(logprobs(tmp_path / "model.st") - expected["7"]).mean() < 0.1


@pytest.mark.parametrize(("version", "mark"), [(5, "ln_x.weight"), (6, "time_mix_x")])
def test_other_versions_are_refused_by_name(tmp_path, version, mark):
    names = ["blocks.0.att.key.weight", f"blocks.0.att.{mark}"]
    save_file({name: np.zeros(4, np.float16) for name in names}, tmp_path / "model.st")

    with pytest.raises(sayso.ModelError, match=f"RWKV-{version}.*GGUF.*llamacpp"):
        sayso.load(tmp_path / "model.st")


def test_the_world_vocabulary_from_every_source_matches_the_package(rwkv_files, expected, tmp_path):
    pieces = read_world().pieces
    as_ai00 = {id: p.decode() if p.isascii() else list(p) for id, p in enumerate(pieces) if id}
    (tmp_path / "world.json").write_text(json.dumps(as_ai00))

    for name, own in [
        ("7.safetensors", None),
        ("7.gguf", None),
        ("7.safetensors", tmp_path / "world.json"),
    ]:
        with sayso.load(rwkv_files / name, tokenizer=own) as model:
            assert [model.tokenize(text) for text in TEXTS] == expected["world"]
            assert [model.detokenize(ids) for ids in expected["world"]] == TEXTS


def test_a_model_with_another_vocabulary_needs_its_tokenizer(tmp_path, smollm_folder, model):
    weights = {
        n: v[:49152] if n in ("emb.weight", "head.weight") else v for n, v in tensors(4).items()
    }
    save_file(weights, tmp_path / "pile.st")

    with pytest.raises(sayso.ModelError, match="--tokenizer"):
        sayso.load(tmp_path / "pile.st")
    with sayso.load(tmp_path / "pile.st", tokenizer=smollm_folder / "tokenizer.json") as pile:
        assert pile.tokenize(STORY) == model.tokenize(STORY)


def test_there_is_no_context_limit(rwkv):
    reply = rwkv.generate(TOKENS * 900, max_tokens=1)

    assert (reply.report.prompt, reply.report.generated, reply.report.warnings) == (43200, 1, ())


def test_one_answer_cold_warm_crowded_and_on_other_threads(rwkv, rwkv_files):
    prompt = long_text(9)
    cold = rwkv.generate(prompt, **OPTIONS, cache_salt="one")
    warm = rwkv.generate(prompt, **OPTIONS, cache_salt="one")
    crowd = rwkv.generate([STORY, prompt[:900], prompt, prompt[5:]], **OPTIONS, cache_salt="two")
    with sayso.load(
        rwkv_files / f"{rwkv.name}.safetensors", threads=3, kv_memory=250_000
    ) as cramped:
        other = cramped.generate([STORY, prompt, prompt], **OPTIONS)

    assert (cold.report.reused, warm.report.processed) == (0, 1)
    for choice in (warm.choices[0], crowd.choices[2], other.choices[2]):
        assert choice.tokens == cold.choices[0].tokens


def test_the_next_turn_and_another_user_start_from_snapshots(rwkv):
    def chat(*turns, salt="chat"):
        roles = ["system", *["user", "assistant"] * 2]
        messages = [
            {"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)
        ]
        return rwkv.chat(messages, max_tokens=4, seed=1, logprobs=True, cache_salt=salt)

    first = chat(STORY, "Who was he, and what did he do all day long?")
    turns = (STORY, "Who was he, and what did he do all day long?", "A keeper.", "Why?")
    second, other = chat(*turns), chat(STORY, "Where?")

    assert second.report.reused >= first.report.prompt - 1
    assert other.report.reused == len(rwkv.tokenize(f"System: {STORY.strip()}\n\n"))
    assert second.choices[0].tokens == chat(*turns, salt="cold").choices[0].tokens


def test_requests_that_arrive_together_compute_their_prefix_once(rwkv):
    with gated(rwkv._loaded) as gate:
        gate.open()
        rwkv.generate(
            [TOKENS * 3 + [n, n] for n in range(1, 6)], max_tokens=1, n=2, cache_salt="batch"
        )

    assert sum(map(sum, gate.steps)) == 3 * len(TOKENS) + 5 * 3


def test_a_chat_ends_where_the_model_begins_the_next_turn(rwkv):
    reply = rwkv.chat(
        [{"role": "user", "content": "Hi"}], guided_regex="Hello(\n\nUser: more){1,2}"
    )

    assert reply.text == "Hello"
