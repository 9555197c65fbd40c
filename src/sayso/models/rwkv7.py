"""RWKV-7: each head keeps a matrix that decays, is partly erased, and is written by every token."""

from sayso._kernels import Activation, Recurrent
from sayso.errors import UnsupportedModel
from sayso.models.graph import NO_LIMIT, Buffer, add_to
from sayso.models.layers.embedding import embed, unembed
from sayso.models.layers.linear import linear
from sayso.models.layers.norm import Norm
from sayso.models.layers.rwkv import blocks_of, channel_mix, token_shift, vectors, wkv
from sayso.models.module import Module

_HEAD_SIZE = 64
_SMALL = ("lerp_fused", "k_k", "k_a", "r_k", *(a + b for a in "wagv" for b in "012"))
# Blocks go by the names that RWKV's own training code gives them.
_NAMES = {
    "emb": "token_embd",
    "head": "output",
    "token_embd_norm": "blocks.0.ln0",
    "output_norm": "ln_out",
    "blk.{}.attn_norm": "blocks.{}.ln1",
    "blk.{}.attn_norm_2": "blocks.{}.ln2",
    "blk.{}.time_mix_ln": "blocks.{}.att.ln_x",
    "blk.{}.time_mix_receptance": "blocks.{}.att.receptance",
    "blk.{}.time_mix_key": "blocks.{}.att.key",
    "blk.{}.time_mix_value": "blocks.{}.att.value",
    "blk.{}.time_mix_output": "blocks.{}.att.output",
    **{f"blk.{{}}.time_mix_{name}.weight": f"blocks.{{}}.att.{name}" for name in _SMALL},
    "blk.{}.channel_mix_lerp_k.weight": "blocks.{}.ffn.x_k",
    "blk.{}.channel_mix_key": "blocks.{}.ffn.key",
    "blk.{}.channel_mix_value": "blocks.{}.ffn.value",
}
# What the tensors' shapes repeat.
_GGUF_SHAPES = (
    *("context_length", "embedding_length", "block_count", "attention.decay_lora_rank"),
    *("attention.iclr_lora_rank", "attention.value_residual_mix_lora_rank"),
    "attention.gate_lora_rank",
)


def rwkv7(model: Module) -> None:
    settings, graph = model.settings, model.graph
    model.weights.rename(_NAMES)
    model.weights.ignore(r"blocks\.0\.att\.v[012]$")  # there is no earlier value to mix in
    for key in _GGUF_SHAPES:
        settings.get(None, key)
    settings.require(None, "wkv.head_size", _HEAD_SIZE)
    if not settings.is_gguf and model.any_shape("blocks.0.att.r_k").shape[-1:] != (_HEAD_SIZE,):
        raise UnsupportedModel(f"RWKV-7 is supported with heads of size {_HEAD_SIZE} only.")
    graph.set_context(NO_LIMIT)
    norm = Norm(settings.number(None, "attention.layer_norm_epsilon", 1e-5), centre=True)

    hidden = embed(model, None, exact=True)
    norm(model, "blocks.0.ln0", hidden, hidden)
    for number, block in enumerate(blocks_of(model)):
        _time_mix(block.at("att"), norm(block, "ln1", hidden), add_to(hidden), number == 0)
        ffn = block.at("ffn")
        shifted = token_shift(ffn, norm(block, "ln2", hidden), "k", ffn.vector("x_k", hidden.width))
        channel_mix(ffn, shifted["k"], add_to(hidden))
    unembed(model, norm(model, "ln_out", hidden))


def _time_mix(att: Module, source: Buffer, out: Buffer, is_first: bool) -> None:
    width = source.width
    if "lerp_fused" in att:
        shares = att.vector("lerp_fused", 6 * width)
    else:
        shares = vectors(att, width, *(f"x_{letter}" for letter in "rwkvag"))
    shifted = token_shift(att, source, "rwkvag", shares)
    first_value = att.graph.buffer("first value", width)
    inputs = [
        linear(att, "receptance", shifted["r"], width),
        linear(att, "key", shifted["k"], width),
        linear(att, "value", shifted["v"], first_value if is_first else width),
    ]
    # Small two-step networks: the gate, the decay, the learning rate and the value's mix.
    small = _low_rank(att, shifted, "gwa" if is_first else "gwav")
    inputs += small[:3] if is_first else [*small[:3], first_value, small[3]]
    parameters = vectors(att, width, "k_k", "k_a", "r_k", "ln_x.weight", "ln_x.bias")
    wkv(att, Recurrent.wkv7, inputs, parameters, out)


def _low_rank(att: Module, shifted: dict[str, Buffer], letters: str) -> list[Buffer]:
    width = shifted["w"].width
    # Training stores these with their inputs first; ai00's converter and GGUF's do not. The gate's
    # can be square, so the decay's, which is narrow, tells for them all.
    inputs_last = att.any_shape("w1").shape[-1] == width
    for name in (letter + step for letter in letters for step in "12"):
        tensor = att.tensor(name, None, None)
        att.put(f"{name}.weight", tensor if inputs_last else tensor.transposed())
    first_steps = {"w": Activation.tanh, "g": Activation.sigmoid}
    middles = {}
    for letter in letters:
        rank = att.any_shape(f"{letter}1.weight").shape[0]
        activation = first_steps.get(letter, Activation.identity)
        middles[letter] = linear(att, f"{letter}1", shifted[letter], rank, activation, exact=True)
    outputs = []
    for letter, middle in middles.items():
        bias = None if letter == "g" else att.vector(f"{letter}0", width)
        activation = Activation.identity if letter == "g" else Activation.sigmoid
        outputs.append(linear(att, f"{letter}2", middle, width, activation, bias=bias, exact=True))
    return outputs
