"""Tiny models that see. Heads of 24 or 40 and an MLP of 72 need padding, as published ones do."""

from dataclasses import dataclass, field

from tests.models.catalog import FAMILIES
from tests.models.catalog.family import SMALL, VOCABULARY_SIZE, named, wrapped

_ROWS = {"vocab_size": VOCABULARY_SIZE + 4, "max_position_embeddings": 512}


@dataclass(frozen=True)
class VisionFamily:
    config: dict
    processor: dict  # the image processor's settings
    placeholder: str  # in the chat template
    added: list  # control tokens, which follow the usual vocabulary
    # Ends of the names of tensors whose rows are reversed, or changes to the text model's settings.
    mistakes: tuple
    gains: dict = field(default_factory=dict)
    # What GGUF does not hold of the image processor's settings.
    loading: dict = field(default_factory=dict)


def _ids(**places):
    return {name: VOCABULARY_SIZE + place for name, place in places.items()}


def _text(name, **changes):
    config = FAMILIES[name].config
    return config.get("text_config", config) | _ROWS | changes


_COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.7]}
_TOWER = {"hidden_size": 96, "intermediate_size": 72, "patch_size": 2}
_SIGLIP = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 4, "layer_norm_eps": 0.03}
_GEMMA4 = {
    "processor": {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 2}
    | {"max_soft_tokens": 70, "image_mean": [0.0] * 3, "image_std": [1.0] * 3},
    "placeholder": "<|image|>",
    "added": ["<pad>", "<|image|>", "<|image>", "<image|>"],
    "gains": {"q_norm.weight": 0.35, "k_norm.weight": 0.35},
    "loading": {"image_max_tokens": 70},
}


def _gemma4(text, **tower):
    tower = _TOWER | {"num_hidden_layers": 2, "position_embedding_size": 256} | tower
    tower["num_key_value_heads"] = tower["num_attention_heads"]
    own = _ids(pad_token_id=0) | {"vocab_size_per_layer_input": _ROWS["vocab_size"]}
    towers = {"vision_config": tower, "audio_config": None, **_ids(image_token_id=1)}
    return wrapped(_text(text, **own), "gemma4", "Gemma4ForConditionalGeneration", **towers)


VISION_FAMILIES = {
    "smolvlm": VisionFamily(
        named("idefics3", "Idefics3ForConditionalGeneration")
        | {
            "text_config": SMALL
            | named("llama", "LlamaForCausalLM")
            | _ROWS
            | {"vocab_size": VOCABULARY_SIZE + 8}
        }
        | {"vision_config": _SIGLIP | {"image_size": 16, "num_channels": 3}}
        | {"scale_factor": 2, "tie_word_embeddings": False, **_ids(image_token_id=0)},
        {"image_processor_type": "Idefics3ImageProcessor", "size": {"longest_edge": 32}}
        | {"max_image_size": {"longest_edge": 16}, "resample": 1, **_COLOURS},
        "<image>",
        [
            *("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
            *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
        ],
        ("position_embedding.weight", "encoder.layers.1.mlp.fc1.bias"),
    ),
    "qwen3.5": VisionFamily(
        wrapped(
            _text("qwen3.5-text", rms_norm_eps=1e-6),
            *("qwen3_5", "Qwen3_5ForConditionalGeneration"),
            vision_config=_TOWER
            | {"depth": 2, "num_heads": 4, "num_position_embeddings": 36, "out_hidden_size": 128}
            | {"spatial_merge_size": 2, "temporal_patch_size": 2},
            **_ids(image_token_id=0, vision_start_token_id=1, vision_end_token_id=2),
        ),
        {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 2, **_COLOURS}
        | {"size": {"shortest_edge": 64 * 16, "longest_edge": 80 * 16}},
        "<|vision_start|><|image_pad|><|vision_end|>",
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
        (
            "pos_embed.weight",
            {"rope_parameters": _text("qwen3.5")["rope_parameters"] | {"mrope_section": [8, 0, 0]}},
        ),
        gains={"pos_embed.weight": 4},
        loading={"image_max_tokens": 80},
    ),
    "gemma3": VisionFamily(
        wrapped(
            _text("gemma3"),
            *("gemma3", "Gemma3ForConditionalGeneration"),
            vision_config=_SIGLIP | {"image_size": 20, "vision_use_head": False},
            mm_tokens_per_image=25,
            **_ids(image_token_index=1, boi_token_index=2, eoi_token_index=3),
        ),
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 20, "width": 20}}
        | {"image_seq_length": 25, "resample": 2, **_COLOURS},
        "<start_of_image>",
        ["<pad>", "<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        ("mm_soft_emb_norm.weight", "position_embedding.weight"),
        gains={"position_embedding.weight": 4},
    ),
    "gemma4-clipped": VisionFamily(
        _gemma4("gemma4-shared", num_attention_heads=3, head_dim=32, use_clipped_linears=True),
        mistakes=("position_embedding_table", {"use_bidirectional_attention": "vision"}),
        **_GEMMA4,
    ),
    "gemma4-bidirectional": VisionFamily(
        _gemma4(
            "gemma4-dense", hidden_size=160, num_attention_heads=4, head_dim=40, standardize=True
        ),
        mistakes=("std_scale", {"use_bidirectional_attention": None}),
        **_GEMMA4,
    ),
}
