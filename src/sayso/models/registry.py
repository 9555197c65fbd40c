"""Which file describes which architecture."""

from sayso.errors import UnsupportedModel
from sayso.models.llama import Llama
from sayso.models.network import Network
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint

# By config.json's model_type, and by GGUF's general.architecture.
ARCHITECTURES = {"llama": Llama}


def describe(checkpoint: Checkpoint) -> Network:
    if checkpoint.architecture not in ARCHITECTURES:
        raise UnsupportedModel(
            f"The architecture {checkpoint.architecture!r} is not supported; "
            f"these are: {', '.join(ARCHITECTURES)}."
        )
    settings = Settings(checkpoint)
    network = ARCHITECTURES[checkpoint.architecture](checkpoint, settings).network()
    settings.refuse_unread()
    return network
