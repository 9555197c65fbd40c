"""Gemma 3's text model: mostly windowed layers, with a rotation of their own, and many norms."""

from sayso.models.decoder import Decoder, Vector
from sayso.models.rotary import Rotary, plain_frequencies, read_rotary
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint

# Published configs leave out whatever equals these defaults of transformers.
_DEFAULTS = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_LAYERS_OF_27B = 62


class Gemma3(Decoder):
    names = Decoder.names | {
        "blk.{}.post_attention_norm": "layers.{}.post_attention_layernorm",
        "blk.{}.ffn_norm": "layers.{}.pre_feedforward_layernorm",
        "blk.{}.post_ffw_norm": "layers.{}.post_feedforward_layernorm",
    }
    unused = "vision_tower|multi_modal_projector"
    activation_setting = "hidden_activation", "gelu_pytorch_tanh"
    normalizes_heads = True
    normalizes_branches = True

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        settings.lift("text_config", _DEFAULTS)
        super().__init__(checkpoint, settings)
        settings.require("final_logit_softcapping", "final_logit_softcapping", None)
        settings.require("attn_logit_softcapping", "attn_logit_softcapping", None)
        self.embedding_scale = self.width**0.5
        # GGUF does not store the scalar. Only the 27B model's differs from the size of a head.
        usual = self.width // self.heads if self.layers == _LAYERS_OF_27B else self.head_size
        self.attention_scale = settings.number("query_pre_attn_scalar", None, usual) ** -0.5

    def read_windows(self) -> list[int]:
        window = self.settings.size("sliding_window", "attention.sliding_window")
        period = self.settings.count(
            "sliding_window_pattern", "attention.sliding_window_pattern", 6
        )
        by_rule = [window * bool((layer + 1) % period) for layer in range(self.layers)]
        return self.listed_windows(window, by_rule)

    def read_rotaries(self) -> list[Rotary]:
        settings, size = self.settings, self.head_size
        far = read_rotary(settings, self.weights, size, layers="full_attention", usual_base=1e6)
        settings.require("rope_parameters.sliding_attention.rope_type", None, "default")
        near_base = settings.number(
            "rope_parameters.sliding_attention.rope_theta",
            "rope.freq_base_swa",
            settings.get("rope_local_base_freq", default=10_000.0),
        )
        near = Rotary(plain_frequencies(near_base, size))
        return [near if window else far for window in self.windows]

    def norm_weight(self, name: str, size: int) -> Vector:
        weight = super().norm_weight(name, size)
        return weight if self.settings.is_gguf else weight + 1  # the converter has added it
