"""What the table says of one tiny model, and the sizes that most of them share."""

from dataclasses import dataclass, field

VOCABULARY_SIZE = 300


@dataclass(frozen=True)
class Family:
    config: dict
    # Each is a changed setting, or the end of the name of a tensor whose rows are reversed.
    mistakes: tuple = ()
    # Whether a layer's experts are saved as one tensor, whatever transformers would write.
    fused: bool = False
    # What publishers ship and transformers passes over, such as a layer for multi-token prediction:
    # a tensor's name with its shape, or the start of some names with that of those they resemble.
    strays: dict = field(default_factory=dict)
    # Factors for the tensors whose names end so, where the usual size would hide a mistake.
    gains: dict = field(default_factory=dict)
    # Attributes of llama.cpp's converter, which stand for its flags or for its older releases.
    converter: dict = field(default_factory=dict)
    # Tokens that follow the usual vocabulary. For some, the converter drops rows that have none.
    controls: tuple = ()
    # Whether the converter reads config.json itself, and not as transformers fills it in.
    raw_config: bool = False
    # The converter drops a setting of some, so that their GGUF files are other models.
    survives_conversion: bool = True


def family(config, *mistakes, **layout):
    return Family(config, mistakes, **layout)


def named(model_type, architecture):
    return {"model_type": model_type, "architectures": [architecture]}


def wrapped(text, model_type, architecture, **towers):
    """The text model inside a multimodal one."""
    inner = {key: value for key, value in text.items() if key != "architectures"}
    tied = {"tie_word_embeddings": text["tie_word_embeddings"]}
    return named(model_type, architecture) | tied | {"text_config": inner} | towers


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def rope(config, **changes):
    key = "rope_scaling" if "rope_scaling" in config else "rope_parameters"
    return {key: config[key] | changes}


WIDTH, INNER = 256, 512  # whole blocks of the K types
DECODER = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.03,  # large enough to matter
    "rope_theta": 300.0,
    "tie_word_embeddings": False,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
# No two of these sizes are equal, so that none can be mistaken for another.
SMALL = DECODER | {"hidden_size": 128, "intermediate_size": 160, "hidden_act": "silu"}
