"""SmolLM3: Llama, but every fourth layer rotates nothing."""

from dataclasses import replace

from sayso.models.graph import add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.rotary import read_rotary
from sayso.models.module import Module
from sayso.models.shape import read_shape


def smollm3(model: Module) -> None:
    settings = model.settings
    blocks, width, context, norm, attention, mlp = read_shape(model)
    rotary = read_rotary(model, attention.head_size, usual_base=2e6)
    model.graph.set_context(context, rotary.switches_at)
    attention = replace(attention, interleaved_in_gguf=True)
    settings.require("use_sliding_window", None, False)
    settings.each_layer({"full_attention": None}, [None] * len(blocks))
    period = settings.count("no_rope_layer_interval", None, 4)
    by_rule = [rotary if (number + 1) % period else None for number in range(len(blocks))]
    # Despite the name, 1 marks a layer that does rotate.
    rotaries = settings.each_layer(
        {1: rotary, 0: None}, by_rule, "no_rope_layers", "attention.rope_pattern"
    )

    hidden = embed(model, width)
    for block, own in zip(blocks, rotaries, strict=True):
        replace(attention, rotary=own)(block, norm(block, "attn_norm", hidden), add_to(hidden))
        mlp(block, norm(block, "ffn_norm", hidden), add_to(hidden))
    unembed(model, norm(model, "output_norm", hidden))
