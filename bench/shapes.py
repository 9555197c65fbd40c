"""Published models' settings and tensors, as llama.cpp's converter writes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gguf import GGMLQuantizationType as Type


class Tensor(NamedTuple):
    shape: tuple[int, ...]  # inputs last
    type: Type
    spread: float
    centre: float = 0


@dataclass(frozen=True, slots=True)
class Shape:
    architecture: str
    settings: Mapping[str, object]
    tensors: Mapping[str, Tensor]
    constants: Mapping[str, list[float]] = field(default_factory=dict)


def _matrix(*shape: int, type: Type = Type.Q8_0, gain: float = 1) -> Tensor:
    """Its outputs are `gain` times as large as its inputs."""
    return Tensor(shape, type, gain / shape[-1] ** 0.5)


def _vector(*shape: int, centre: float = 1) -> Tensor:
    return Tensor(shape, Type.F32, 0.02, centre)


def _mlp(width: int, inner: int, type: Type = Type.Q8_0) -> dict[str, Tensor]:
    return {
        "ffn_gate": _matrix(inner, width, type=type),
        "ffn_up": _matrix(inner, width, type=type),
        "ffn_down": _matrix(width, inner, type=type),
    }


def _experts(count: int, width: int, inner: int, type: Type) -> dict[str, Tensor]:
    return {
        "ffn_gate_inp": _matrix(count, width, type=Type.F32),
        "ffn_gate_exps": _matrix(count, inner, width, type=type),
        "ffn_up_exps": _matrix(count, inner, width, type=type),
        "ffn_down_exps": _matrix(count, width, inner, type=type),
    }


def _attention(width: int, queries: int, keys: int, type: Type = Type.Q8_0) -> dict[str, Tensor]:
    return {
        "attn_q": _matrix(queries, width, type=type),
        "attn_k": _matrix(keys, width, type=type),
        "attn_v": _matrix(keys, width, type=type),
        "attn_output": _matrix(width, queries, type=type),
    }


def _tied(vocabulary: int, width: int, type: Type = Type.Q8_0) -> dict[str, Tensor]:
    return {"token_embd": _matrix(vocabulary, width, type=type), "output_norm": _vector(width)}


def _untied(vocabulary: int, width: int) -> dict[str, Tensor]:
    """The embeddings outweigh the branches, or every token would pick the same experts."""
    embeddings = Tensor((vocabulary, width), Type.Q8_0, 8)
    head = _matrix(vocabulary, width)
    return {"token_embd": embeddings, "output_norm": _vector(width), "output": head}


def _named(ends: dict[str, Tensor], layers: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    inner = {f"blk.{n}.{k}": v for n, layer in enumerate(layers) for k, v in layer.items()}
    return {
        name if name.endswith((".bias", "ssm_a")) else f"{name}.weight": tensor
        for name, tensor in (ends | inner).items()
    }


def _usual(layers: int, width: int, heads: int, kv_heads: int, head: int) -> dict[str, object]:
    return {
        "block_count": layers,
        "context_length": 131_072,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }


def llama(layers: int = 16) -> Shape:
    """Llama 3.2 1B as F16, ready for llama-quantize."""
    layer = _attention(2048, 2048, 512, Type.F16) | _mlp(2048, 8192, Type.F16)
    layer |= {"attn_norm": _vector(2048), "ffn_norm": _vector(2048)}
    settings = _usual(layers, 2048, 32, 8, 64)
    settings |= {"feed_forward_length": 8192, "rope.dimension_count": 64, "rope.freq_base": 5e5}
    return Shape("llama", settings, _named(_tied(128_256, 2048, Type.F16), layers * [layer]))


def _qwen35(
    layers: int, width: int, heads: int, value_heads: int, projections: dict[str, int]
) -> tuple[dict[str, object], list[dict[str, Tensor]]]:
    """The settings and each layer's tensors, up to its feed-forward part."""
    norms = {"attn_norm": _vector(width), "post_attention_norm": _vector(width)}
    attention = _attention(width, heads * 256, 512) | {
        "attn_q": _matrix(2 * heads * 256, width),  # with the gate
        "attn_q_norm": _vector(256),
        "attn_k_norm": _vector(256),
    }
    delta_net = {name: _matrix(rows, width) for name, rows in projections.items()} | {
        "ssm_conv1d": _matrix((32 + value_heads) * 128, 4, type=Type.F32),
        "ssm_a": _vector(value_heads, centre=-0.2),
        "ssm_dt.bias": _vector(value_heads, centre=0),
        "ssm_norm": _vector(128),
        "ssm_out": _matrix(width, value_heads * 128),
    }
    recurrent = [n % 4 != 3 for n in range(layers)]
    settings = _usual(layers, width, heads, 2, 256) | {
        "attention.recurrent_layers": recurrent,
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": value_heads,
        "ssm.inner_size": value_heads * 128,
    }
    return settings, [norms | (delta_net if each else attention) for each in recurrent]


def hybrid(layers: int = 24) -> Shape:
    """Qwen3.5-0.8B as Q8_0."""
    settings, mixers = _qwen35(layers, 1024, 8, 16, {"attn_qkv_gate": 8192, "ssm_beta_alpha": 32})
    tensors = _named(_tied(248_320, 1024), [mixer | _mlp(1024, 3584) for mixer in mixers])
    return Shape("qwen35", settings | {"feed_forward_length": 3584}, tensors)


def experts(layers: int = 8) -> Shape:
    """Qwen3.5-35B-A3B, which has 40 layers. A smaller vocabulary keeps the head to its share."""
    projections = {"attn_qkv": 8192, "attn_gate": 4096, "ssm_beta": 32, "ssm_alpha": 32}
    settings, mixers = _qwen35(layers, 2048, 16, 32, projections)
    settings |= {"expert_count": 256, "expert_used_count": 8, "expert_feed_forward_length": 512}
    settings |= {"expert_shared_feed_forward_length": 512}
    mixture = _experts(256, 2048, 512, Type.Q4_K)
    mixture |= {f"{name}_shexp": tensor for name, tensor in _mlp(2048, 512).items()}
    mixture["ffn_gate_inp_shexp"] = _matrix(1, 2048, type=Type.F32)
    tensors = _named(_untied(49_152, 2048), [mixer | mixture for mixer in mixers])
    return Shape("qwen35moe", settings, tensors)


def gemma4(layers: int = 35) -> Shape:
    """Gemma 4 E2B as Q8_0. Layers come in fives, and four in seven read earlier layers' KV."""
    if layers % 5:
        raise ValueError("Gemma 4's layers come in fives.")
    own = 5 * max(1, round(layers * 3 / 35))
    windowed = [n % 5 != 4 for n in range(layers)]
    inner = [6144 if n < own else 12_288 for n in range(layers)]
    norms = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm")

    def layer(n: int) -> dict[str, Tensor]:
        head = 256 if windowed[n] else 512
        tensors = _attention(1536, 8 * head, head) | _mlp(1536, inner[n])
        tensors |= {name: _vector(1536) for name in norms}
        # Nothing else divides the scores by the root of the head's size.
        tensors |= {f"attn_{side}_norm": _vector(head, centre=head**-0.25) for side in "qk"}
        tensors |= {"inp_gate": _matrix(256, 1536), "proj": _matrix(1536, 256)}
        tensors["layer_output_scale"] = _vector(1)
        unused = () if n < own else ("attn_k", "attn_v", "attn_k_norm")
        return {name: tensor for name, tensor in tensors.items() if name not in unused}

    ends = _tied(262_144, 1536) | {
        "per_layer_token_embd": _matrix(262_144, layers * 256),
        "per_layer_model_proj": _matrix(layers * 256, 1536),
        "per_layer_proj_norm": _vector(256),
    }
    settings = _usual(layers, 1536, 8, 1, 512) | {
        "feed_forward_length": inner,
        "embedding_length_per_layer_input": 256,
        "final_logit_softcapping": 30.0,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.shared_kv_layers": layers - own,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": windowed,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }
    tensors = _named(ends, list(map(layer, range(layers))))
    return Shape("gemma4", settings, tensors, {"rope_freqs.weight": 64 * [1.0] + 192 * [1e30]})


def gpt_oss(layers: int = 24) -> Shape:
    """gpt-oss-20b: MXFP4 experts, and the rest as Q8_0. The vocabulary shrinks with the layers."""
    layer = _attention(2880, 4096, 512) | _experts(32, 2880, 2880, Type.MXFP4)
    layer |= {f"{name}.bias": _vector(*each.shape[:-1], centre=0) for name, each in layer.items()}
    layer |= {"attn_norm": _vector(2880), "post_attention_norm": _vector(2880)}
    layer["attn_sinks"] = _vector(64)
    settings = _usual(layers, 2880, 64, 8, 64) | {
        "attention.sliding_window": 128,
        "feed_forward_length": 2880,
        "expert_feed_forward_length": 2880,
        "expert_count": 32,
        "expert_used_count": 4,
        "rope.freq_base": 1.5e5,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
        "rope.scaling.yarn_truncate": False,
    }
    vocabulary = max(49_152, 201_088 * layers // 24 // 64 * 64)
    return Shape("gpt-oss", settings, _named(_untied(vocabulary, 2880), layers * [layer]))


SHAPES: dict[str, Callable[..., Shape]] = {
    "llama": llama,
    "hybrid": hybrid,
    "experts": experts,
    "gemma4": gemma4,
    "gpt-oss": gpt_oss,
}
