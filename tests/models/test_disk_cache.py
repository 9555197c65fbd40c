"""Each way of keeping a context, through the disk and back, on the real kernels."""

import gc
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest

import sayso
from sayso.errors import ModelError
from tests.models import families
from tests.support import adapters

PROMPT = np.random.default_rng(2).integers(0, 256, 200).tolist()
OPTIONS = {"max_tokens": 6, "seed": 1, "logprobs": 2, "ignore_eos": True}
# The process dies with the so-manieth block of its entries half on its way to the disk.
KILLED = """
import itertools, os, signal, sys, sayso
from sayso.cache.disk.loans import Loans
read, count = Loans.read, itertools.count(1)
def read_or_die(*given):
    if next(count) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return read(*given)
Loans.read = read_or_die
with sayso.load(sys.argv[1], cache_dir=sys.argv[2], context_size=256, threads=1) as model:
    model.generate(list(map(int, sys.argv[4:])), max_tokens=1)
"""


def written(path, name, weights=None, **changes):
    config = families.CONFIGS[name] | {"max_position_embeddings": 512} | changes
    return families.write_folder(path / "model", name, config, weights)


def answer(model, cache, prompt=PROMPT, options=OPTIONS, **loading):
    with sayso.load(model, **{"context_size": 256, "threads": 1} | loading, cache_dir=cache) as it:
        reply = it.generate(prompt, **options)
    return reply.report, [choice.tokens for choice in reply.choices]


@pytest.mark.parametrize(
    "name", ["llama", "mistral-window", "gemma4-shared", "deepseek-v3", "qwen3.5-text", "granite-h"]
)
def test_a_restored_prefix_gives_the_same_bits(tmp_path, name):
    model, options = written(tmp_path, name), OPTIONS | {"n": 2}
    cold, computed = answer(model, tmp_path, options=options)
    warm, restored = answer(model, tmp_path, options=options, threads=2)

    assert (cold.reused, warm.reused, warm.restored) == (0, 199, 199)
    assert restored == computed


def test_whatever_changes_the_bits_changes_the_key(tmp_path, monkeypatch):
    model = written(tmp_path, "llama")
    answer(model, tmp_path)
    reports = [answer(model, tmp_path, quantize="none")[0]]
    with monkeypatch.context() as patch:
        patch.setenv("SAYSO_ISA", "portable")
        reports.append(answer(model, tmp_path)[0])
    reports.append(answer(written(tmp_path, "llama", rms_norm_eps=0.01), tmp_path)[0])
    weights = {name: values.copy() for name, values in families.tensors("llama").items()}
    weights["model.embed_tokens.weight"][PROMPT[0], 3] += 1  # which no sample of rows would see
    reports.append(answer(written(tmp_path, "llama", weights), tmp_path)[0])
    moved = written(tmp_path, "llama").rename(tmp_path / "moved")

    assert [report.reused for report in reports] == [0] * 4
    assert answer(moved, tmp_path, speculation=False)[0].restored == 199


def test_an_adapter_is_known_by_its_contents_and_not_by_its_name(tmp_path):
    def adapted(seed, **fields):
        pairs = adapters.draw({"model.layers.0.mlp.up_proj.weight": (512, 256)}, seed)
        lora = [adapters.write_peft(tmp_path / "adapter", pairs)]
        report, tokens = answer(model, tmp_path, options=OPTIONS | fields, lora=lora)
        return report.restored, tokens

    model = written(tmp_path, "llama")
    plain = answer(model, tmp_path)[1]
    (first, tokens), (second, _) = adapted(1), adapted(2)

    assert (first, second) == (0, 0) and tokens != plain
    assert adapted(1) == (199, tokens)
    assert adapted(1, lora=[{"id": 0, "scale": 0}]) == (199, plain)


def test_a_request_can_keep_itself_off_the_disk_and_embeddings_stay_off_it(tmp_path):
    with sayso.load(written(tmp_path, "llama"), threads=1, cache_dir=tmp_path) as model:
        model.generate(PROMPT, max_tokens=1, cache_prompt=False)
        model.embed(PROMPT)

    assert not list(tmp_path.glob("*/*.kv"))


@pytest.mark.parametrize(("name", "block", "survives"), [("llama", 3, 128), ("qwen3.5-text", 5, 0)])
def test_sigkill_during_a_write_costs_only_time(tmp_path, name, block, survives):
    model = written(tmp_path, name)
    command = [sys.executable, "-c", KILLED, model, tmp_path, *map(str, [block, *PROMPT])]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*/unfinished"))
    report, tokens = answer(model, tmp_path)

    assert (report.restored, tokens) == (survives, answer(model, None)[1])
    assert not list(tmp_path.glob("*/unfinished"))
    assert answer(model, tmp_path)[0].restored == 199


def test_a_closed_model_is_freed(tmp_path):
    model = written(tmp_path, "llama")
    answer(model, tmp_path)
    with sayso.load(model, context_size=256, threads=1, cache_dir=tmp_path) as restored:
        assert restored.generate(PROMPT, max_tokens=1).report.restored
        memory = weakref.ref(restored._loaded.engine.runtime.cache._disk._memory)
    del restored
    gc.collect()

    assert memory() is None


def test_a_folder_that_cannot_be_used_is_refused_before_the_model_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match=r"Cannot keep a cache in .*file: Not a directory"):
        sayso.load("nowhere.gguf", cache_dir=tmp_path / "file")
    with pytest.raises(ModelError, match="needs --cache-dir"):
        sayso.load("nowhere.gguf", cache_dir_size=10**9)
