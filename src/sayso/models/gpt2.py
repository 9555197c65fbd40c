"""GPT-2: learned positions, layer norms, and biases everywhere."""

from sayso._kernels import Index
from sayso.models.graph import add_to
from sayso.models.layers.attention import Attention
from sayso.models.layers.embedding import add_rows, embed, unembed
from sayso.models.layers.linear import ACTIVATIONS
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.models.shape import read_blocks

_NAMES = {
    "wte": "token_embd",
    "wpe": "position_embd",
    "ln_f": "output_norm",
    "lm_head": "output",
    "h.{}.ln_1": "blk.{}.attn_norm",
    "h.{}.attn.c_attn": "blk.{}.attn_qkv",
    "h.{}.attn.c_proj": "blk.{}.attn_output",
    "h.{}.ln_2": "blk.{}.ffn_norm",
    "h.{}.mlp.c_fc": "blk.{}.ffn_up",
    "h.{}.mlp.c_proj": "blk.{}.ffn_down",
}


def gpt2(model: Module) -> None:
    settings = model.settings
    model.rename(_NAMES)
    model.weights.ignore(r"\.attn\.(masked_)?bias$")
    settings.require("is_causal", "attention.causal", True)
    settings.require("scale_attn_weights", None, True)
    settings.require("scale_attn_by_inverse_layer_idx", None, False)
    width = settings.count("n_embd", "embedding_length")
    heads = settings.count("n_head", "attention.head_count")
    context = settings.count("n_positions", "context_length")
    model.graph.set_context(context)
    epsilon = settings.number("layer_norm_epsilon", "attention.layer_norm_epsilon", 1e-5)
    norm = Norm(epsilon, centre=True)
    attention = Attention(heads=heads, kv_heads=heads, head_size=width // heads)
    activation = settings.choose("activation_function", None, ACTIVATIONS, "gelu_new")
    mlp = Mlp(activation, settings.count("n_inner", "feed_forward_length", 4 * width), gated=False)
    # A few huge values in the last state would magnify the rounding of Q8_0.
    for name in ("token_embd.weight", "output.weight"):
        if model.graph.quantizes and name in model:
            table = model.tensor(name, None, width)
            model.put(name, table.computed(table.shape, table.floats, "F16"))

    hidden = embed(model, width, exact=True)
    add_rows(model, model.tensor("position_embd.weight", context, width), hidden, Index.position)
    for block in read_blocks(model, "n_layer"):
        if not settings.is_gguf:  # transformers stores these with their inputs first
            for name in ("attn_qkv", "attn_output", "ffn_up", "ffn_down"):
                block.put(f"{name}.weight", block.tensor(f"{name}.weight", None, None).transposed())
        attention(block, norm(block, "attn_norm", hidden), add_to(hidden))
        mlp(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden), exact=True)
