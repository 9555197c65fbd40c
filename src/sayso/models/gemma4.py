"""Gemma 4's text model: Gemma 3 with larger heads in the layers that see everything.

The small ones have an embedding for each layer, and late layers that keep no keys of their own. One
large one has experts beside each MLP.
"""

from dataclasses import replace

from sayso.errors import UnsupportedModel
from sayso.models.gemma3 import GEMMA_NAMES
from sayso.models.graph import Buffer, add_to
from sayso.models.layers.attention import Attention
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.experts import Experts, read_experts
from sayso.models.layers.layer_embedding import LayerEmbeddings
from sayso.models.layers.norm import Norm
from sayso.models.layers.rotary import read_rotary, read_window_rotary
from sayso.models.module import Module
from sayso.models.shape import read_shape

_NAMES = GEMMA_NAMES | {
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
    "layers.{}.per_layer_input_gate": "blk.{}.inp_gate",
    "layers.{}.per_layer_projection": "blk.{}.proj",
    "layers.{}.post_per_layer_input_norm": "blk.{}.post_norm",
    "layers.{}.layer_scalar": "blk.{}.layer_output_scale.weight",
    "layers.{}.router.proj": "blk.{}.ffn_gate_inp",
    "layers.{}.router.scale": "blk.{}.ffn_gate_inp.scale",
    "layers.{}.router.per_expert_scale": "blk.{}.ffn_down_exps.scale",
    "layers.{}.experts.gate_up_proj": "blk.{}.ffn_gate_up_exps.weight",
    "layers.{}.experts.down_proj": "blk.{}.ffn_down_exps.weight",
    "layers.{}.pre_feedforward_layernorm_2": "blk.{}.pre_ffw_norm_2",
    "layers.{}.post_feedforward_layernorm_1": "blk.{}.post_ffw_norm_1",
    "layers.{}.post_feedforward_layernorm_2": "blk.{}.post_ffw_norm_2",
}
_FULL_ROTATION = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
_DEFAULTS = {
    "head_dim": 256,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "rope_parameters": {"full_attention": _FULL_ROTATION},
}


def gemma4(model: Module) -> None:
    settings = model.settings
    settings.lift("text_config", _DEFAULTS)
    model.weights.ignore("(vision|audio)_tower|embed_(vision|audio)")
    blocks, width, context, norm, attention, mlp = read_shape(
        model, _NAMES, activation=("hidden_activation", "gelu_pytorch_tanh"), uneven=True
    )
    model.graph.set_context(context)
    attention = replace(attention, scale=1, norm=norm, normalizes_values=True)
    size = settings.size("hidden_size_per_layer_input", "embedding_length_per_layer_input")
    cap = ("final_logit_softcapping", "final_logit_softcapping")

    hidden = embed(model, width, scale=width**0.5)
    embeddings = LayerEmbeddings(model, len(blocks), size, norm, mlp.activation) if size else None
    for number, own in enumerate(_each_attention(model, blocks, attention)):
        block = blocks[number]
        scalar = float(block.vector("layer_output_scale.weight", 1)[0])
        attended = own(block, norm(block, "attn_norm", hidden))
        norm(block, "post_attention_norm", attended, add_to(hidden))
        result, last_norm = mlp(block, norm(block, "ffn_norm", hidden)), "post_ffw_norm"
        if "ffn_gate_inp.weight" in block:
            _add_experts(block, read_experts(settings, mlp.activation), norm, hidden, result)
        if embeddings:
            norm(block, last_norm, result, add_to(hidden))
            result, last_norm = embeddings(block, number, hidden), "post_norm"
        norm(block, last_norm, result, add_to(hidden), rescale=scalar)
    states = norm(model, "output_norm", hidden)
    unembed(model, states, cap=settings.number(*cap) if settings.get(*cap) else 0)


def _add_experts(
    block: Module, experts: Experts, norm: Norm, hidden: Buffer, dense: Buffer
) -> None:
    graph, width = block.graph, hidden.width
    block.put("router_norm.weight", block.any_shape("ffn_gate_inp.scale"))
    routed_by = norm(
        block, "router_norm", hidden, graph.buffer("routed by", width), rescale=width**-0.5
    )
    source = norm(block, "pre_ffw_norm_2", hidden)
    mixed = experts(block, source, graph.buffer("mixed", width), routed_by)
    norm(block, "post_ffw_norm_1", dense, dense)
    norm(block, "post_ffw_norm_2", mixed, add_to(dense))


def _each_attention(model: Module, blocks: list[Module], usual: Attention) -> list[Attention]:
    """Configs give the sizes of the two kinds in several ways, so we take them from the tensors."""
    settings, count = model.settings, len(blocks)
    for key in settings.under("per_layer_config"):
        if key.partition(".")[2] not in ("", "head_dim", "num_key_value_heads"):
            raise UnsupportedModel(f"per_layer_config.{key} is not supported.")
    settings.get(None, "attention.key_length_swa")
    window = settings.count("sliding_window", "attention.sliding_window")
    kinds = {"sliding_attention": window, "full_attention": 0, True: window, False: 0}
    by_rule = [window * bool((number + 1) % 6) for number in range(count)]
    windows = settings.each_layer(kinds, by_rule, gguf="attention.sliding_window_pattern")
    windows[-1] = 0  # whatever the config says, as in transformers
    # GGUF does not say. Of the published models, it is those with no embedding for each layer.
    in_gguf = settings.is_gguf and "per_layer_token_embd.weight" not in model
    is_bidirectional = in_gguf or settings.get("use_bidirectional_attention") == "vision"
    keeping = count - settings.size("num_kv_shared_layers", "attention.shared_kv_layers")
    for block in blocks[max(keeping, 0) :]:
        model.weights.ignore(rf"^{block.prefix}attn_[kv]")  # published, but never used

    def first_with(window: int) -> Attention:
        block = blocks[windows.index(window)]
        size = block.tensor("attn_q_norm.weight", None).rows
        keys_are_values = settings.get("attention_k_eq_v", None, "attn_v.weight" not in block)
        return replace(
            usual,
            head_size=size,
            kv_heads=max(1, block.any_shape("attn_k.weight").rows // size),
            window=window,
            rotary=read_window_rotary(settings, size)
            if window
            else read_rotary(model, size, "full_attention", 1e6),
            keys_are_values=bool(keys_are_values) and not window,
            bidirectional_in_images=is_bidirectional and window > 0,
        )

    by_window = {window: first_with(window) for window in set(windows)}
    return [replace(by_window[window], borrows=n >= keeping) for n, window in enumerate(windows)]
