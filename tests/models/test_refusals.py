"""A setting that changes the maths is implemented or refused, never passed over."""

import json

import numpy as np
import pytest

import sayso
from sayso.errors import UnsupportedModel
from tests.models import families
from tests.models.families import CONFIGS


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("qwen2", {"rope_scaling": {"type": "mrope"}}, "mrope"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("qwen3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3-odd", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3-odd", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3-odd", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma4-dense", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-dense", {"per_layer_config": {"1": {"sliding_window": 4}}}, "1.sliding_window"),
        ("gemma4-dense", {"layer_types": 3 * ["chunked_attention"]}, "chunked_attention"),
        ("gpt-oss", {"swiglu_alpha": 1.0}, "swiglu_alpha"),
        ("gpt-oss", {"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ("mixtral", {"quantization_config": {"quant_method": "mxfp4"}}, "mxfp4"),
        ("ministral3", {"quantization_config": {"quant_method": "compressed-tensors"}}, "compre"),
        ("deepseek-v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek-v3", {"topk_method": "greedy"}, "topk_method"),
        ("lfm2", {"layer_types": 4 * ["sliding_attention"]}, "sliding_attention"),
        ("lfm2-moe", {"use_expert_bias": False}, "use_expert_bias"),
        ("granite-h", {"time_step_limit": [0.0, 100.0]}, "time_step_limit"),
        ("granite-h", {"position_embedding_type": "alibi"}, "alibi"),
        ("granite-h", {"normalization_function": "layernorm"}, "normalization_function"),
        ("nemotron-h", {"mamba_dt_limit": [0.1, 1.0]}, "mamba_dt_limit"),
        ("nemotron-h", {"sliding_window": 20}, "sliding_window"),
        ("smollm3", {"use_sliding_window": True}, "use_sliding_window"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx"),
        ("gpt2", {"activation_function": "relu"}, "relu"),
        ("gpt2", {"is_causal": False}, "is_causal"),
        ("bert", {"position_embedding_type": "alibi"}, "alibi"),
        ("bert", {"is_decoder": True}, "is_decoder"),
    ],
)
def test_a_config_option_that_we_lack_is_refused_by_name(tmp_path, name, change, message):
    with pytest.raises(UnsupportedModel, match=message):
        sayso.load(families.write_folder(tmp_path, name, CONFIGS[name] | change), threads=1)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "attention.causal", False),
        ("qwen2-yarn", "rope.scaling.yarn_attn_factor", 0.8),
        ("qwen2-yarn", "rope.scaling.yarn_ext_factor", 0.0),
        ("llama", "rope.dimension_count", 32),
        ("llama", "attention.head_count_kv", [2, 1]),
        ("llama", "attention.max_alibi_bias", 8.0),
        ("llama", "invented.switch", False),
        ("gemma3-odd", "final_logit_softcapping", 30.0),
        ("gemma4-dense", "attn_logit_softcapping", 50.0),
        ("gemma4-dense", "rope.dimension_count_swa", 64),
        ("deepseek-v3", "expert_gating_func", 1),
        ("deepseek-v3", "attention.temperature_scale", 0.1),
        ("ministral3", "rope.scaling.yarn_log_multiplier", 0.5),
        ("bert", "pooling_type", 4),
    ],
)
def test_a_gguf_key_that_we_do_not_act_on_is_refused_by_name(tmp_path, name, key, value):
    path = families.write_gguf(tmp_path / "model.gguf", name, {key: value})

    with pytest.raises(UnsupportedModel, match=key):
        sayso.load(path, runtime="native", threads=1)


def test_gguf_keys_that_say_what_we_do_anyway_are_accepted(tmp_path):
    neutral = {"attention.causal": True, "rope.scaling.yarn_truncate": True, "expert_count": 0}
    path = families.write_gguf(tmp_path / "model.gguf", "qwen2-yarn", neutral)

    with sayso.load(path, runtime="native", threads=1) as model:
        assert model.context_size == 256


@pytest.mark.parametrize(
    ("name", "extra"), [("qwen3", "score.weight"), ("bert", "classifier.weight")]
)
def test_a_classifiers_head_is_not_left_out_silently(tmp_path, name, extra):
    weights = families.tensors(name) | {extra: np.ones((2, 256), np.float32)}

    with pytest.raises(UnsupportedModel, match=extra):
        sayso.load(families.write_folder(tmp_path, name, weights=weights), threads=1)


@pytest.mark.parametrize(
    ("module", "message"), [("LSTM", "module LSTM"), ("Pooling", "median_tokens")]
)
def test_a_sentence_transformers_step_that_we_lack_is_refused(tmp_path, module, message):
    folder = families.write_folder(tmp_path, "bert")
    modules = [{"type": f"sentence_transformers.models.{module}", "path": "1_Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_median_tokens": true}')

    with pytest.raises(UnsupportedModel, match=message):
        sayso.load(folder, threads=1)


def test_naming_one_file_never_loads_its_neighbour_instead(tmp_path):
    folder = families.write_folder(tmp_path, "llama")
    (folder / "tuned.safetensors").write_bytes((folder / "model.safetensors").read_bytes())

    with pytest.raises(sayso.ModelError, match=r"tuned\.safetensors"):
        sayso.load(folder / "tuned.safetensors", threads=1)
