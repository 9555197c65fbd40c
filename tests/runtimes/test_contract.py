"""What must hold on every runtime and every kind of memory."""

import json
import re

import gguf
import httpx2
import numpy as np
import pytest

import sayso
from tests.support import tiny
from tests.support.data import MONTHS, QUESTION, STORY, long_text
from tests.support.serving import events, joined, serving, text, wait_until

CONTEXT = 512


def write_unusual(path, folder, architecture):
    """Families that only libllama has, with experts or a state, and a pre-tokenizer of its own."""
    writer = gguf.GGUFWriter(path, architecture)
    sizes = {"block_count": 2, "context_length": 1024, "embedding_length": 64}
    sizes |= {"feed_forward_length": 96, "attention.head_count": 2}
    attention = {
        "attn_q": (64, 64),
        "attn_k": (32, 64),
        "attn_v": (32, 64),
        "attn_output": (64, 64),
    }
    dense = {"ffn_gate": (96, 64), "ffn_up": (96, 64), "ffn_down": (64, 96)}
    if architecture == "olmoe":
        sizes |= {"expert_count": 4, "expert_used_count": 2, "attention.head_count_kv": 2}
        attention = dict.fromkeys(attention, (64, 64)) | {
            "attn_q_norm": (64,),
            "attn_k_norm": (64,),
        }
        experts = {f"{name}_exps": (4, *shape) for name, shape in dense.items()}
        layers = [attention | experts | {"ffn_gate_inp": (4, 64)}] * 2
    else:
        sizes |= {"ssm.conv_kernel": 4, "ssm.inner_size": 128}
        sizes |= {"ssm.state_size": 16, "ssm.time_step_rank": 8}
        writer.add_head_count_kv([0, 1])
        mamba = {"in": (256, 64), "conv1d": (128, 4), "x": (40, 128), "dt": (128, 8)}
        mamba |= {"out": (64, 128), "dt_norm": (8,), "b_norm": (16,), "c_norm": (16,)}
        layers = [{f"ssm_{name}": shape for name, shape in mamba.items()} | dense]
        layers.append(attention | dense)
        for name in ("conv1d.bias", "dt.bias", "d"):
            writer.add_tensor(f"blk.0.ssm_{name}", np.full(128, 0.1, np.float32))
        writer.add_tensor("blk.0.ssm_a", np.full((128, 16), -0.2, np.float32))
    for key, size in sizes.items():
        writer.add_uint32(f"{architecture}.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    tiny.add_vocabulary(writer, folder)
    writer.add_tokenizer_pre("falcon")
    shapes = {"token_embd": (49152, 64), "output": (49152, 64), "output_norm": (64,)}
    for n, layer in enumerate(layers):
        layer = layer | {"attn_norm": (64,), "ffn_norm": (64,)}
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(
            f"{name}.weight", random.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        )
    return tiny.finish(writer, path)


@pytest.fixture(scope="module")
def file_of(tmp_path_factory, smollm_folder, rwkv_files):
    folder = tmp_path_factory.mktemp("contract")
    writers = {
        "smollm": lambda path: tiny.write_trained_gguf(path, smollm_folder),
        "tiny": lambda path: tiny.write_gguf(path, smollm_folder, "F32"),
        "experts": lambda path: write_unusual(path, smollm_folder, "olmoe"),
        "hybrid": lambda path: write_unusual(path, smollm_folder, "jamba"),
        "rwkv": lambda path: path.symlink_to(rwkv_files / "7.gguf"),
    }

    def file_of(name):
        if not (path := folder / f"{name}.gguf").exists():
            writers[name](path)
        return path

    return file_of


def load(path, runtime, **settings):
    if runtime == "llamacpp":
        pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")
    return sayso.load(path, runtime=runtime, context_size=CONTEXT, **settings)


@pytest.fixture(
    scope="module",
    params=[
        "native tiny",
        "native rwkv",
        "llamacpp tiny",
        "llamacpp rwkv",
        "llamacpp experts",
        "llamacpp hybrid",
    ],
)
def served(request, file_of):
    runtime, name = request.param.split()
    if runtime == "llamacpp":
        pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")
    with load(file_of(name), runtime) as model:
        model.runtime = runtime
        yield model


def assert_same(ours, theirs):
    """Closeness only, since libllama's results move a little with the batch."""
    assert [token.id for token in ours.tokens] == [token.id for token in theirs.tokens]
    logprobs = [token.score.logprob for token in theirs.tokens]
    assert [token.score.logprob for token in ours.tokens] == pytest.approx(logprobs, abs=0.02)


GREEDY = {"max_tokens": 6, "temperature": 0, "logprobs": 0, "ignore_eos": True}


def test_the_report_says_whether_answers_are_exact(served):
    assert served.generate("a", max_tokens=1).report.exact == (served.runtime == "native")


def test_a_prompt_is_reused_and_the_answer_stays(served):
    cold, warm = (served.generate(STORY, **GREEDY, cache_salt="reuse") for _ in range(2))
    salted = served.generate(STORY, **GREEDY, cache_salt="another")

    assert (cold.report.reused, warm.report.processed, salted.report.reused) == (0, 1, 0)
    assert_same(warm.choices[0], cold.choices[0])


def test_a_crowd_with_shared_prefixes_gets_the_answers_it_would_alone(served):
    prompts = [served.tokenize(STORY) + [100 + n] * (1 + n % 5) for n in range(40)]
    crowd = served.generate(prompts, **GREEDY, n=2, cache_salt="crowd")

    assert crowd.report.reused > 30 * len(served.tokenize(STORY))
    for n in (0, 17, 39):
        [alone] = served.generate(prompts[n], **GREEDY, cache_salt=f"alone {n}").choices
        assert_same(crowd.choices[2 * n + 1], alone)


def test_scored_and_generated_tokens_agree(served):
    prompt = served.tokenize(long_text(4))
    [made] = served.generate(prompt, **GREEDY).choices
    [scored] = served.generate(
        prompt + [t.id for t in made.tokens], max_tokens=0, prompt_logprobs=0
    ).choices

    assert len(scored.prompt_scores) == len(prompt) + 5
    expected = [token.score.logprob for token in made.tokens]
    assert [score.logprob for score in scored.prompt_scores[-6:]] == pytest.approx(
        expected, abs=0.02
    )


def test_constraints_stops_and_streams_over_http(served):
    body = {"prompt": "Go", "seed": 1, "n": 2, "max_tokens": 40, "stop": "!"}
    body["guided_regex"] = "the quick brown 🦊 is [0-9]{2}(!never)?"
    with serving(served._loaded) as url, httpx2.Client(base_url=url) as http:
        plain = http.post("/v1/completions", json=body).json()
        chunks = events(http.post("/v1/completions", json=body | {"stream": True}))

    assert re.fullmatch("the quick brown 🦊 is [0-9]{2}", text(plain))
    assert joined(chunks) == text(plain)


def test_embeddings_beside_generation(served):
    alone = served.embed(STORY)
    stream = served.stream("Go", max_tokens=60, ignore_eos=True)
    together = served.embed(["Other", STORY])

    assert together[1] @ alone[0] > 0.9999 > together[0] @ alone[0]
    assert sum(len(output.tokens) for output in stream) == 60


def test_nothing_in_a_request_brings_the_runtime_down(served):
    for prompt in ([10**6], [-1], [5] * CONTEXT, []):
        with pytest.raises(sayso.RequestError):
            served.generate(prompt)
    for odd in (
        "",
        "\0\x04\x7f",
        "\U0010ffff\ufffd",
        " " * 200_000,
        "a" * 200_000,
        "1" * 200_000,
        "!" * 200_000,
    ):
        assert len(served.tokenize(odd)) <= len(odd.encode())
    full = served.generate([[5 + n] * (CONTEXT - 3) for n in range(24)], ignore_eos=True)

    assert {stop.cause for stop in full.report.stops} == {"context_full"}
    wait_until(lambda: served._loaded.engine.runtime.cache.usage() == 0)


def test_a_control_tokens_spelling_in_a_message_stays_text(served):
    loaded = served._loaded
    spelling = loaded.vocabulary.decode([min(loaded.vocabulary.ends)])

    def controls(content):
        reply = served.chat([{"role": "user", "content": content}], max_tokens=0)
        return reply.report.prompt

    assert served.tokenize(spelling) == [min(loaded.vocabulary.ends)]
    assert controls(spelling * 3) > controls("") + 3


@pytest.mark.parametrize("runtime", ["native", "llamacpp"])
def test_sequences_are_preempted_when_memory_is_short(file_of, runtime):
    prompts = [[100 + n] * 100 for n in range(4)]
    options = GREEDY | {"max_tokens": 60}
    with (
        load(file_of("tiny"), runtime) as roomy,
        load(file_of("tiny"), runtime, kv_memory=140_000) as cramped,
    ):
        for ours, theirs in zip(
            cramped.generate(prompts, **options).choices,
            roomy.generate(prompts, **options).choices,
            strict=True,
        ):
            assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["tiny", "rwkv"])
def test_the_two_runtimes_compute_the_same_model(file_of, name):
    with load(file_of(name), "llamacpp") as theirs, load(file_of(name), "native") as ours:
        assert_same(*(model.generate(STORY, **GREEDY).choices[0] for model in (ours, theirs)))


def test_a_trained_model_makes_sense_on_libllama(file_of):
    pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")
    with load(file_of("smollm"), "llamacpp") as model:
        assert "Paris" in model.chat(QUESTION, temperature=0).text
        assert model.generate(MONTHS, temperature=0, max_tokens=3).text == " May, June"
        answer = model.chat(QUESTION, json_schema={"enum": ["Paris", "Rome"]}, temperature=0)
        assert json.loads(answer.text) == "Paris"


def test_auto_prefers_native_and_says_why_when_it_cannot(file_of):
    with load(file_of("tiny"), "auto") as model:
        assert "native runtime" in model._loaded.summary
    with pytest.raises(sayso.ModelError, match="not supported"):
        load(file_of("hybrid"), "native")

    pytest.importorskip("llama_cpp", reason="`make test-llamacpp` installs and tests it")
    with load(file_of("hybrid"), "auto") as model:
        assert re.search("llamacpp runtime.*'jamba' is not supported", model._loaded.summary)


def test_without_the_extra_the_message_names_the_cause_and_the_cure(file_of, monkeypatch):
    monkeypatch.setattr("sayso.loading.libllama.find_spec", lambda name: None)

    with pytest.raises(
        sayso.ModelError, match=r"'jamba' is not supported.*pip install \"\.\[llamacpp\]\""
    ):
        sayso.load(file_of("hybrid"))
