"""Which file describes which architecture."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from sayso.errors import UnsupportedModel
from sayso.models.bert import Bert
from sayso.models.gemma3 import Gemma3
from sayso.models.gpt2 import Gpt2
from sayso.models.llama import Llama, Mistral
from sayso.models.network import Network
from sayso.models.phi3 import Phi3
from sayso.models.pooling import read_pooling
from sayso.models.qwen2 import Qwen2
from sayso.models.qwen3 import Qwen3
from sayso.models.rwkv4 import Rwkv4
from sayso.models.rwkv7 import Rwkv7
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint


class Architecture(Protocol):
    def network(self) -> Network: ...


# By config.json's model_type, and by GGUF's general.architecture.
ARCHITECTURES: dict[str, Callable[[Checkpoint, Settings], Architecture]] = {
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
    "phi3": Phi3,
    "gpt2": Gpt2,
    "bert": Bert,
    "rwkv4": Rwkv4,
    "rwkv7": Rwkv7,
}


def describe(checkpoint: Checkpoint) -> Network:
    if checkpoint.architecture not in ARCHITECTURES:
        raise UnsupportedModel(
            f"The architecture {checkpoint.architecture!r} is not supported by sayso's kernels."
        )
    settings = Settings(checkpoint)
    network = ARCHITECTURES[checkpoint.architecture](checkpoint, settings).network()
    network = replace(network, pooling=read_pooling(checkpoint, settings))
    settings.refuse_unread()
    return network
