"""Each architecture against transformers, on seeded random weights."""

import json

import numpy as np
import pytest

import sayso
from sayso._kernels import instruction_sets
from tests.models import families
from tests.models.families import ALTERED_BY_CONVERTER, CONFIGS, references

# The cache holds keys and values in 16 bits, which sharp attention magnifies to about half of this.
TOLERANCE = 0.01


def errors(path, name, **settings):
    with sayso.load(path, runtime="native", **families.LOADING | settings) as model:
        return np.abs(families.measure(model, name) - references()["families"][name]["values"])


@pytest.mark.parametrize("name", CONFIGS)
def test_safetensors_match_transformers_with_either_layout_of_config(tmp_path, name):
    folder = families.write_folder(tmp_path, name)
    assert errors(folder, name).max() < TOLERANCE

    as_version_5_saves_it = references()["families"][name]["saved_config"]
    (folder / "config.json").write_text(json.dumps(as_version_5_saves_it))
    assert errors(folder, name).max() < TOLERANCE


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("name", ["gemma3-odd", "phi3-long", "gpt2", "bert"])
def test_every_instruction_set_matches_and_q8_0_stays_close(tmp_path, monkeypatch, name, isa):
    """Between them, these have each kind of norm, activation, position and mask."""
    monkeypatch.setenv("SAYSO_ISA", isa)
    folder = families.write_folder(tmp_path, name)

    assert errors(folder, name).max() < TOLERANCE
    assert errors(folder, name, quantize="q8_0").mean() < 0.07


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in ALTERED_BY_CONVERTER])
def test_the_converters_gguf_matches_transformers(tmp_path, name):
    assert errors(families.write_gguf(tmp_path / "model.gguf", name), name).max() < TOLERANCE


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma_3_runs_without_the_vision_tower_beside_it(tmp_path, prefix):
    config = {"model_type": "gemma3", "text_config": CONFIGS["gemma3-odd"], "vision_config": {}}
    weights = {n.replace("model.", prefix): v for n, v in families.tensors("gemma3-odd").items()}
    weights["vision_tower.encoder.layers.0.mlp.fc1.weight"] = np.ones((8, 8), np.float32)
    folder = families.write_folder(tmp_path, "gemma3-odd", config, weights)

    assert errors(folder, "gemma3-odd").max() < TOLERANCE


def test_scaling_that_is_added_to_a_saved_config_takes_effect(tmp_path):
    """Qwen's model cards tell users to add `rope_scaling` for long contexts."""
    config = references()["families"]["qwen2"]["saved_config"]
    config = config | {"rope_scaling": CONFIGS["qwen2-yarn"]["rope_scaling"]}
    folder = families.write_folder(tmp_path, "qwen2-yarn", config)

    assert errors(folder, "qwen2-yarn").max() < TOLERANCE


def rescaled(name, **changes):
    return name, {"rope_scaling": CONFIGS[name]["rope_scaling"] | changes}


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("llama", {"rope_theta": 400.0}),
        ("llama", {"rms_norm_eps": 1e-6}),
        ("llama", "layers.1.self_attn.k_proj.bias"),
        ("llama-3", {"rope_scaling": None}),
        rescaled("llama-3", high_freq_factor=3.0),
        rescaled("llama-linear", factor=3.0),
        ("mistral-window", {"sliding_window": 21}),
        ("qwen2", "layers.0.self_attn.q_proj.bias"),
        ("qwen2-window", {"max_window_layers": 2}),
        rescaled("qwen2-yarn", attention_factor=1.0),
        rescaled("qwen3-yarn", beta_fast=32.0),
        ("qwen3", "layers.1.self_attn.q_norm.weight"),
        ("qwen3", "layers.1.self_attn.k_norm.weight"),
        ("gemma3", {"sliding_window": 19}),
        ("gemma3", {"sliding_window_pattern": 7}),
        ("gemma3", {"rope_scaling": None}),
        ("gemma3-odd", {"rope_local_base_freq": 300.0}),
        ("gemma3-odd", {"query_pre_attn_scalar": 128}),
        ("gemma3-odd", "layers.2.post_feedforward_layernorm.weight"),
        ("phi3-window", {"sliding_window": 21}),
        rescaled("phi3-short", attention_factor=1.0),
        rescaled("phi3-long", long_factor=CONFIGS["phi3-long"]["rope_scaling"]["short_factor"]),
        ("gpt2", {"layer_norm_epsilon": 1e-5}),
        ("gpt2", "h.1.ln_2.bias"),
        ("bert", {"layer_norm_eps": 1e-12}),
        ("bert", "layer.0.output.LayerNorm.weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_the_comparison_would_notice_a_wrong_rope_norm_or_window(tmp_path, name, mistake):
    """A mistake is a changed setting, or the name of a vector whose values are reversed."""
    config, weights = CONFIGS[name], families.tensors(name)
    if isinstance(mistake, dict):
        config = config | mistake
    else:
        [key] = [key for key in weights if key.endswith(mistake)]
        weights[key] = weights[key][::-1].copy()

    assert errors(families.write_folder(tmp_path, name, config, weights), name).max() > 0.1
