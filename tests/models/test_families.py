"""Each architecture against transformers, on seeded random weights."""

import json

import numpy as np
import pytest

from sayso._kernels import instruction_sets
from tests.models import families
from tests.models.catalog import EACH_KERNEL, FAMILIES
from tests.models.catalog.family import without
from tests.models.families import CONFIGS, recorded
from tests.models.measuring import measured

# The cache holds keys and values in 16 bits, which sharp attention magnifies to about half of this.
TOLERANCE = 0.01
# MXFP4 is multiplied with rounded activations, which send a few tokens to another expert. So this
# family is held to its median error, which is 0.011 for libllama.
ROUNDED = "gpt-oss-mxfp4"


def distance(path, name):
    found = errors(path, name)
    return np.median(found) if name == ROUNDED else found.max()


def tolerance(name):
    return 0.025 if name == ROUNDED else TOLERANCE


def errors(path, name, **settings):
    return np.abs(measured(path, name, **settings) - recorded(name)["values"])


@pytest.mark.parametrize("name", CONFIGS)
def test_safetensors_match_transformers_with_either_layout_of_config(tmp_path, name):
    folder = families.write_folder(tmp_path, name)
    assert distance(folder, name) < tolerance(name)

    as_version_5_saves_it = recorded(name)["saved_config"]
    (folder / "config.json").write_text(json.dumps(as_version_5_saves_it))
    assert distance(folder, name) < tolerance(name)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("name", EACH_KERNEL)
def test_every_instruction_set_matches_and_q8_0_stays_close(tmp_path, monkeypatch, name, isa):
    monkeypatch.setenv("SAYSO_ISA", isa)
    folder = families.write_folder(tmp_path, name)

    assert distance(folder, name) < tolerance(name)
    rounded = errors(folder, name, quantize="q8_0")
    # Rounding sends some tokens to another expert. libllama's median on these is up to 0.09.
    assert np.median(rounded) < 0.12 if recorded(name)["routers"] else rounded.mean() < 0.07


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].survives_conversion])
def test_the_converters_gguf_matches_transformers(tmp_path, name):
    assert distance(families.write_gguf(tmp_path / "model.gguf", name), name) < tolerance(name)


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma_3_runs_without_the_vision_tower_beside_it(tmp_path, prefix):
    config = {"model_type": "gemma3", "text_config": CONFIGS["gemma3-odd"], "vision_config": {}}
    weights = {n.replace("model.", prefix): v for n, v in families.tensors("gemma3-odd").items()}
    weights["vision_tower.encoder.layers.0.mlp.fc1.weight"] = np.ones((8, 8), np.float32)
    folder = families.write_folder(tmp_path, "gemma3-odd", config, weights)

    assert distance(folder, "gemma3-odd") < TOLERANCE


def test_scaling_that_is_added_to_a_saved_config_takes_effect(tmp_path):
    """Qwen's model cards tell users to add `rope_scaling` for long contexts."""
    config = recorded("qwen2")["saved_config"]
    config = config | {"rope_scaling": CONFIGS["qwen2-yarn"]["rope_scaling"]}
    folder = families.write_folder(tmp_path, "qwen2-yarn", config)

    assert distance(folder, "qwen2-yarn") < TOLERANCE


_YARN = {"rope_type": "yarn", "beta_fast": 32.0, "beta_slow": 1.0}
_GPT_OSS_ROPE = _YARN | {
    "factor": 32.0,
    "original_max_position_embeddings": 4096,
    "truncate": False,
}
_MINISTRAL_ROPE = _YARN | {"factor": 16.0, "original_max_position_embeddings": 16384}
_MINISTRAL_ROPE |= {
    "rope_theta": 1e6,
    "mscale": 1,
    "mscale_all_dim": 1,
    "llama_4_scaling_beta": 0.1,
}


@pytest.mark.parametrize(
    ("name", "defaults"),
    [
        ("gpt-oss", {"rope_scaling": _GPT_OSS_ROPE, "rms_norm_eps": 1e-5, "swiglu_limit": 7.0}),
        ("ministral3", {"rope_parameters": _MINISTRAL_ROPE, "rms_norm_eps": 1e-5}),
        ("deepseek-v3", {"routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4}),
        ("glm4-moe-lite", {"routed_scaling_factor": 1.8, "rms_norm_eps": 1e-5, "n_group": 1}),
    ],
)
def test_a_setting_that_is_left_out_has_transformers_default(tmp_path, name, defaults):
    stated, _ = families.mistaken(CONFIGS[name], {}, defaults)
    expected = measured(families.write_folder(tmp_path, name, stated), name)
    text = without(stated.get("text_config", stated), *defaults)
    left_out = stated | {"text_config": text} if "text_config" in stated else text
    (tmp_path / "config.json").write_text(json.dumps(left_out))

    assert np.array_equal(measured(tmp_path, name), expected)


@pytest.mark.parametrize(
    ("name", "mistake"),
    [(name, mistake) for name, family in FAMILIES.items() for mistake in family.mistakes],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_the_comparison_would_notice_a_mistake(tmp_path, name, mistake):
    config, weights = families.mistaken(CONFIGS[name], families.tensors(name), mistake)

    assert distance(families.write_folder(tmp_path, name, config, weights), name) > 0.1
