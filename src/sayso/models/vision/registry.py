"""Which file describes which vision encoder."""

import re
from collections.abc import Callable
from dataclasses import replace

from sayso._kernels import Processor, Program
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.graph import Graph
from sayso.models.module import Module
from sayso.models.settings import Settings
from sayso.models.vision.encoder import VisionEncoder
from sayso.models.vision.gemma3 import gemma3
from sayso.models.vision.gemma4 import gemma4
from sayso.models.vision.qwen3_5 import qwen3_5
from sayso.models.vision.smolvlm import smolvlm
from sayso.models.vision.stage import Builder
from sayso.models.weights import Weights
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.folder import read_json

Family = Callable[[Builder], VisionEncoder]

# By config.json's model_type or a GGUF projector's type, and then the text models that each serves.
_FAMILIES: dict[Family, tuple[str, str]] = {
    smolvlm: ("idefics3 smolvlm", "idefics3 smolvlm llama"),
    qwen3_5: (
        "qwen3_5 qwen3_5_moe qwen3vl_merger",
        "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text qwen35 qwen35moe",
    ),
    gemma3: ("gemma3", "gemma3 gemma3_text"),
    gemma4: ("gemma4 gemma4v", "gemma4 gemma4_text"),
}

# What this matches of a tensor's name is dropped.
_OF_ENCODER = re.compile(
    r"(model\.)?((vision_tower\.)?vision_model\.|vision_tower\.|visual\."
    r"|(?=connector\.|multi_modal_projector\.|embed_vision\.))"
)


def encoder_within(checkpoint: Checkpoint) -> Checkpoint | None:
    """Its settings are the vision config, with the model's and the image processor's in it."""
    config = checkpoint.settings.get("vision_config")
    if checkpoint.format != "safetensors" or not isinstance(config, dict):
        return None
    tensors = {
        name[found.end() :]: tensor
        for name, tensor in checkpoint.tensors.items()
        if (found := _OF_ENCODER.match(name))
    }
    beside = checkpoint.files[0].with_name
    processor = read_json(beside("processor_config.json")).get("image_processor")
    processor = processor or read_json(beside("preprocessor_config.json"))
    settings = config | {"model": dict(checkpoint.settings), "processor": processor}
    return replace(checkpoint, settings=settings, tensors=tensors) if tensors else None


def family_of(encoder: Checkpoint, text_architecture: str) -> Family:
    settings = Settings(encoder)
    usual = settings.get(None, "projector_type", encoder.architecture)
    kind = str(settings.get(None, "vision.projector_type", usual))
    for family, (kinds, text_models) in _FAMILIES.items():
        if kind in kinds.split():
            if text_architecture not in text_models.split():
                raise ModelError(f"A {kind} encoder does not go with a {text_architecture} model.")
            return family
    raise UnsupportedModel(f"The vision encoder {kind[:80]!r} is not supported.")


def describe_encoder(
    family: Family,
    encoder: Checkpoint,
    processor: Processor,
    quantizes: bool,
    width: int,
    max_tokens: int | None,
) -> VisionEncoder:
    """Check every setting and shape, but read no matrix. `width` is the decoder's."""
    settings = Settings(encoder)
    weights = Weights(encoder.tensors, settings.is_gguf)
    unused = Graph(Program(processor), quantizes, lambda trained, *_: trained)  # stages have theirs
    model = Module(unused, settings, weights)
    try:
        described = family(Builder(model, processor, quantizes, width, max_tokens))
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UnsupportedModel(f"The vision encoder's shape is not supported: {error}.") from error
    weights.refuse_unread()
    return described
