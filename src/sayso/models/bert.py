"""BERT and (XLM-)RoBERTa, which embed or rerank: every token sees all the others, and norms follow
the blocks."""

from sayso._kernels import Index
from sayso.errors import ModelError
from sayso.models.graph import add_to
from sayso.models.layers.attention import Attention
from sayso.models.layers.embedding import add_rows, embed
from sayso.models.layers.linear import ACTIVATIONS
from sayso.models.layers.mlp import Mlp
from sayso.models.layers.norm import Norm
from sayso.models.module import Module
from sayso.models.shape import read_blocks

_NORMS = {
    "embeddings.LayerNorm": "token_embd_norm",
    "encoder.layer.{}.attention.output.LayerNorm": "blk.{}.attn_output_norm",
    "encoder.layer.{}.output.LayerNorm": "blk.{}.layer_output_norm",
}
_NAMES = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.position_embeddings": "position_embd",
    "embeddings.token_type_embeddings": "token_types",
    "encoder.layer.{}.attention.self.query": "blk.{}.attn_q",
    "encoder.layer.{}.attention.self.key": "blk.{}.attn_k",
    "encoder.layer.{}.attention.self.value": "blk.{}.attn_v",
    "encoder.layer.{}.attention.output.dense": "blk.{}.attn_output",
    "encoder.layer.{}.intermediate.dense": "blk.{}.ffn_up",
    "encoder.layer.{}.output.dense": "blk.{}.ffn_down",
    **_NORMS,
    **{f"{theirs}.gamma": f"{ours}.weight" for theirs, ours in _NORMS.items()},
    **{f"{theirs}.beta": f"{ours}.bias" for theirs, ours in _NORMS.items()},
}
_TRAINING_HEADS = r"position_ids|pooler\.|^cls\.(predictions|seq_relationship)|^lm_head\."
# loading/rerankers.py reads these.
_CLASSIFIERS = ("classifier.weight", "classifier.out_proj.weight", "cls.output.weight")
_CLASSIFIER_PARTS = r"^(classifier(\.dense|\.out_proj)?|cls(\.output)?)\.(weight|bias)$"


def bert(model: Module, first_position: int = 0) -> None:
    settings = model.settings
    model.rename(_NAMES)
    model.weights.ignore(_TRAINING_HEADS)
    if classifies := any(name in model for name in _CLASSIFIERS):
        model.weights.ignore(_CLASSIFIER_PARTS)
    settings.require("position_embedding_type", None, "absolute")
    settings.require("is_decoder", "attention.causal", False)
    width = settings.count("hidden_size", "embedding_length")
    heads = settings.count("num_attention_heads", "attention.head_count")
    context = settings.count("max_position_embeddings", "context_length") - first_position
    if context < 1:
        raise ModelError("The model's pad_token_id leaves it no positions.")
    model.graph.set_context(context, causal=False)
    norm = Norm(settings.number("layer_norm_eps", "attention.layer_norm_epsilon", 1e-12), True)
    attention = Attention(heads=heads, kv_heads=heads, head_size=width // heads)
    activation = settings.choose("hidden_act", "hidden_activation", ACTIVATIONS, "gelu")
    mlp = Mlp(activation, settings.count("intermediate_size", "feed_forward_length"), gated=False)
    # Only a pair has tokens of the second type, so the first's row joins the table of positions.
    type_table = model.tensor("token_types.weight", None, width)
    types = type_table.floats()
    table = model.tensor("position_embd.weight", first_position + context, width)
    positions = table.computed(
        (context, width), lambda rows: table.floats(first_position + rows) + types[0]
    )

    hidden = embed(model, width)
    add_rows(model, positions, hidden, Index.position)
    if classifies and len(types) > 1:
        segments = type_table.computed((2, width), lambda rows: types[rows] - types[0])
        add_rows(model, segments, hidden, Index.segment)
    norm(model, "token_embd_norm", hidden, hidden)
    for block in read_blocks(model):
        attention(block, hidden, add_to(hidden))
        norm(block, "attn_output_norm", hidden, hidden)
        mlp(block, hidden, add_to(hidden))
        norm(block, "layer_output_norm", hidden, hidden)
    model.graph.program.emit_states(hidden.id)


def roberta(model: Module) -> None:
    """It counts positions from after its padding token. In GGUF, that has been taken off."""
    bert(model, first_position=model.settings.size("pad_token_id", None, 1) + 1)
