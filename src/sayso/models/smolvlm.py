"""The text model of SmolVLM and Idefics3, which is Llama."""

from sayso.models.llama import llama
from sayso.models.module import Module

# Published configs leave out whatever equals these defaults of transformers.
_DEFAULTS = {"num_attention_heads": 32, "max_position_embeddings": 2048}


def smolvlm(model: Module) -> None:
    model.settings.lift("text_config", _DEFAULTS)
    model.weights.ignore(r"^model\.(vision_model|connector)\.")
    llama(model)
