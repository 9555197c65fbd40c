"""Ministral 3's text model: Llama, but queries grow with the logarithm of their position."""

from sayso.models.llama import llama, mistral
from sayso.models.module import Module

_YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1}
_YARN |= {"original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}


def ministral3(model: Module) -> None:
    settings = model.settings
    settings.lift("text_config", {"head_dim": 128})
    model.weights.ignore("vision_tower|multi_modal_projector")
    settings.require("model_type", None, "ministral3", "mistral")
    if settings.get("model_type") == "mistral":  # Mistral Small 3 has the same wrapper
        mistral(model)
        return
    settings.require("layer_types", None, None)
    settings.require(None, "rope.scaling.yarn_log_multiplier", 1, 0)  # GGUF lacks its partner
    group = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    settings.assume(group, None, _YARN)
    rate = f"{group}.llama_4_scaling_beta", "attention.temperature_scale"
    period = f"{group}.original_max_position_embeddings", "rope.scaling.original_context_length"
    growth = (settings.number(*rate), settings.count(*period)) if settings.get(*rate) else (0, 0)
    llama(model, settings.size("sliding_window"), epsilon=1e-5, growth=growth)
