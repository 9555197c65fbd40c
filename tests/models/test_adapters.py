"""An adapter beside a model computes what the merged model does, in any pair of formats."""

import json
import re

import numpy as np
import pytest

import sayso
from sayso.engine.run import collect
from tests.models import families, record_peft
from tests.models.catalog import FAMILIES
from tests.models.families import TOKENS, recorded
from tests.models.measuring import measured
from tests.support import adapters
from tests.support.gate import gated

# Between them, each way in which a format or a layer renames, fuses or reorders a matrix.
SAMPLES = ["llama", "phi3", "gpt2", "bert", "qwen3.5-moe", "qwen3-next", "deepseek-v3"]
SAMPLES += ["gemma4-shared", "granite-h", "lfm2"]
NOT_ADAPTED = re.compile(
    r"\.experts\.|block_sparse_moe\.(in|out)put|kv_b_proj|embeddings|wte|wpe|embed_tokens_per"
)
# Both models keep keys and values in 16 bits, so each is within half of this of float32.
TOLERANCE = 0.02


def drawn_for(name, **how):
    """Tied embeddings are left out, since merging would change the logits' matrix too."""
    weights, shapes = families.tensors(name), {}
    is_tied = not any("lm_head" in key for key in weights)
    for key, values in weights.items():
        is_table = "embed_tokens." in key
        is_stray = key.startswith(("mtp", *FAMILIES[name].strays))
        is_left_out = NOT_ADAPTED.search(key) or is_stray or (is_table and is_tied)
        if values.ndim == 2 and key.endswith(".weight") and not is_left_out:
            shapes[key] = values.shape[::-1] if is_table or name == "gpt2" else values.shape
    return adapters.draw(shapes, **how)


def changes_of(name, pairs):
    changes = {key: np.zeros_like(values) for key, values in families._drawn(name).items()}
    for key, pair in pairs.items():
        is_turned = "embed_tokens." in key or name == "gpt2"
        changes[key] = adapters.change(pair).T if is_turned else adapters.change(pair)
    return changes


def converted(name, changes):
    """What llama.cpp's converter makes of the changes, as pairs again."""
    recipes = {key: how for key, how in recorded(name)["gguf_tensors"].items() if how[1] == "same"}
    pairs = {}
    for key, change in families.rearranged({}, changes, recipes).items():
        if change.any():
            change = (
                change.T if key == "token_embd.weight" else change.reshape(-1, change.shape[-1])
            )
            up = np.linalg.qr(change @ adapters.draw({0: change.shape}, rank=8)[0][0].T)[0]
            pairs[key] = up.T @ change * (up.shape[1] / adapters.ALPHA), up
    return pairs


@pytest.mark.parametrize("name", SAMPLES)
def test_either_format_over_either_matches_the_merged_model(tmp_path, name):
    pairs, weights = drawn_for(name), families.tensors(name)
    changes = changes_of(name, pairs)
    summed = {
        key: values + changes[key] if key in pairs else values for key, values in weights.items()
    }
    expected = measured(families.write_folder(tmp_path / "merged", name, weights=summed), name)
    architecture = recorded(name)["gguf"]["architecture"]
    peft = adapters.write_peft(tmp_path / "peft", pairs)
    file = adapters.write_gguf(tmp_path / "lora.gguf", architecture, converted(name, changes))

    assert np.abs(expected - recorded(name)["values"]).mean() > 5 * TOLERANCE
    for base in (
        families.write_folder(tmp_path / "base", name),
        families.write_gguf(tmp_path / "base.gguf", name),
    ):
        for adapter in (peft, file):
            errors = np.abs(measured(base, name, lora=adapter) - expected)
            assert errors.max() < TOLERANCE, (base.name, adapter.name)


def test_smollm2_matches_peft(tmp_path, smollm_folder):
    record = json.loads(record_peft.RECORD.read_text())
    adapter = record_peft.write_adapter(tmp_path)
    with sayso.load(smollm_folder, quantize="none", context_size=64, lora=adapter) as model:
        [choice] = model.generate(record["tokens"], max_tokens=0, prompt_logprobs=0).choices

    assert np.abs(np.subtract(record["adapted"], record["plain"])).mean() > 0.3
    found = [score.logprob for score in choice.prompt_scores]
    assert np.abs(np.subtract(found, record["adapted"])).max() < 0.005


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return families.write_folder(tmp_path_factory.mktemp("base"), "llama")


@pytest.fixture(scope="module")
def pairs():
    return drawn_for("llama")


def test_pefts_other_ways_of_scaling(tmp_path, base, pairs):
    settings = {"use_rslora": True, "alpha_pattern": {"layers.0.self_attn.q_proj": 2, "v_proj": 1}}
    special = adapters.write_peft(tmp_path / "special", pairs, **settings)
    plain = {}
    for key, (down, up) in pairs.items():
        alpha = 2 if "0.self_attn.q_proj" in key else 1 if "v_proj" in key else adapters.ALPHA
        plain[key] = down, up * np.float32(alpha / adapters.ALPHA * 3**0.5 / 2)
    doubled = f"{adapters.write_peft(tmp_path / 'plain', plain)}:2"

    found, expected = (measured(base, "llama", lora=each) for each in (special, doubled))
    assert np.abs(found - expected).max() < TOLERANCE


Q = "model.layers.0.self_attn.q_proj.weight"


@pytest.mark.parametrize(
    ("shapes", "further", "config", "cause"),
    [
        ({Q: (256, 128)}, {}, {}, r"another model.*layers\.0\.self_attn\.q_proj\.lora_A.*128"),
        ({Q: (512, 256)}, {}, {}, r"another model.*layers\.0\.self_attn\.q_proj\.lora_B.*512"),
        ({Q.replace("0", "2"): (256, 256)}, {}, {}, r"layers\.2\.self_attn\.q_proj\.lora_B"),
        ({"model.norm.weight": (256, 256)}, {}, {}, r"model\.norm\.lora_B"),
        ({"model.embed_tokens.weight": (256, 301)}, {}, {}, "embed_tokens.lora_embedding_A"),
        ({}, {"base_model.model.lm_head.weight": np.ones((2, 2))}, {}, r"lm_head\.weight is not"),
        ({}, {"a.lora_A.weight": np.ones((2, 2))}, {}, r"a\.lora_A\.weight lacks"),
        ({}, {}, {}, "no tensors"),
        ({Q: (256, 256)}, {}, {"use_dora": True}, "use_dora"),
        ({Q: (256, 256)}, {}, {"peft_type": "IA3"}, "IA3"),
        ({Q: (256, 256)}, {}, {"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({Q: (256, 256)}, {}, {"lora_alpha": "many"}, "lora_alpha"),
        ({Q: (256, 256)}, {}, {"alpha_pattern": {"(": 1}}, "alpha_pattern"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(tmp_path, base, shapes, further, config, cause):
    adapter = adapters.write_peft(tmp_path / "mine", adapters.draw(shapes), further, **config)

    with pytest.raises(sayso.ModelError, match=f"adapter mine .*{cause}"):
        sayso.load(base, lora=adapter)


def test_other_mistakes_are_explained(tmp_path, base, pairs):
    model = families.write_gguf(tmp_path / "model.gguf", "llama")
    shapes = {"blk.0.attn_q.weight": (256, 256)}
    foreign = adapters.write_gguf(tmp_path / "qwen.gguf", "qwen2", adapters.draw(shapes))
    broken = adapters.write_peft(tmp_path / "nan", {Q: (pairs[Q][0], pairs[Q][1] * np.nan)})
    good = adapters.write_peft(tmp_path / "good", pairs)

    for settings, cause in [
        ({"lora": foreign}, r"attn_q\.weight\.lora_a belongs to the architecture qwen2"),
        ({"lora": broken}, r"q_proj\.lora_B\.weight has values that are not finite"),
        ({"lora": f"other={model}"}, "is not a LoRA adapter"),
        ({"lora": f"other={base}"}, r"has no adapter_config\.json"),
        ({"lora": tmp_path / "absent"}, "no file or folder"),
        ({"lora": [good, good]}, "NAME="),
        ({"lora": f"{good}:1000"}, "the scale 1000"),
        ({"lora": good, "runtime": "llamacpp"}, "Adapters need sayso's own kernels"),
    ]:
        with pytest.raises(sayso.ModelError, match=cause):
            sayso.load(model, **settings)
    with pytest.raises(sayso.ModelError, match="with --lora"):
        sayso.load(foreign)


def test_experts_are_refused_by_name(tmp_path):
    key = "model.layers.0.block_sparse_moe.experts.1.w1.weight"
    shape = families.tensors("mixtral")[key].shape
    adapter = adapters.write_peft(tmp_path / "peft", adapters.draw({key: shape}))

    with pytest.raises(sayso.ModelError, match=r"experts\.1\.w1\.lora_B.*cannot adapt"):
        sayso.load(families.write_folder(tmp_path / "base", "mixtral"), lora=adapter)


OPTIONS = {"max_tokens": 6, "seed": 3, "logprobs": 3}
MIXES = [(0, 0), (1, 0), (0, 1), (0.5, 0), (1, -0.5)]


def lora(mix):
    return [{"id": number, "scale": scale} for number, scale in enumerate(mix)]


@pytest.mark.parametrize("name", ["llama", "qwen3.5"])
def test_adapters_share_a_batch_with_their_own_bits_and_no_prefix(tmp_path, name):
    folder = families.write_folder(tmp_path / "base", name)
    both = [
        adapters.write_peft(tmp_path / "a", drawn_for(name)),
        adapters.write_peft(tmp_path / "b", drawn_for(name, seed=1, rank=40)),
    ]

    def ask(model, mix, **options):
        return model.stream(TOKENS, lora=lora(mix), **OPTIONS, **options)

    with sayso.load(folder, context_size=96, threads=1) as model:
        plain = model.generate(TOKENS, **OPTIONS).choices[0].tokens
    with sayso.load(folder, context_size=96, threads=1, lora=both) as model:
        cold = [collect(ask(model, mix)) for mix in MIXES]
        warm = [collect(ask(model, mix)) for mix in MIXES]
    with (
        sayso.load(folder, context_size=96, threads=3, lora=both) as model,
        gated(model._loaded) as gate,
    ):
        streams = [ask(model, mix) for mix in MIXES]
        gate.open()
        crowded = list(map(collect, streams))

    alone = [reply.choices[0].tokens for reply in cold]
    assert alone[0] == plain
    assert len({tokens[0].score.best[0] for tokens in alone}) == len(MIXES)
    assert max(map(len, gate.steps)) == len(MIXES)
    assert [reply.report.reused for reply in cold + crowded] == [0] * 2 * len(MIXES)
    assert all(reply.report.reused for reply in warm)
    for replies in (warm, crowded):
        assert [reply.choices[0].tokens for reply in replies] == alone


def test_a_prefix_is_known_by_the_content_and_scales_of_its_adapters(tmp_path, base, pairs):
    """The salt is all that a cache on disk has to go by, from one process to the next."""

    def salt(adapter, quantize="q8_0", **options):
        with sayso.load(base, lora=adapter, quantize=quantize, threads=1) as model:
            with gated(model._loaded) as gate:
                stream = model.stream([1, 2], max_tokens=1, **options)
                gate.wait_for_step()
                [task] = model._loaded.engine.running()
            collect(stream)
        return task.salt

    first = adapters.write_peft(tmp_path / "first", pairs)
    usual = salt(first)
    assert salt(adapters.write_peft(tmp_path / "renamed", pairs)) == usual
    others = [salt(None), salt(None, cache_salt=usual), salt(f"{first}:0.5"), salt(first, "none")]
    (first / "adapter_config.json").write_text(json.dumps({"lora_alpha": 7}))
    others.append(salt(first))
    others.append(salt(adapters.write_peft(first, drawn_for("llama", seed=1))))

    assert len({usual, *others}) == 7


def test_a_prefix_on_disk_is_only_for_the_adapter_that_computed_it(tmp_path, base, pairs):
    def restored(adapter):
        with sayso.load(base, lora=adapter, cache_dir=tmp_path / "cache", threads=1) as model:
            return model.generate(TOKENS * 3, max_tokens=1).report.restored

    folder = adapters.write_peft(tmp_path / "mine", pairs)
    assert [restored(each) for each in (folder, None, f"{folder}:0.5")] == [0, 0, 0]
    assert restored(folder) > 0
    assert restored(adapters.write_peft(folder, drawn_for("llama", seed=1))) == 0
