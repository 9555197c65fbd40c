"""Which file describes which architecture."""

from collections.abc import Callable, Sequence

from sayso.errors import UnsupportedModel
from sayso.models.adapter import Adapter
from sayso.models.bert import bert, roberta
from sayso.models.deepseek import deepseek_v3, glm4_moe_lite
from sayso.models.gemma3 import gemma3
from sayso.models.gemma4 import gemma4
from sayso.models.gpt2 import gpt2
from sayso.models.gpt_oss import gpt_oss
from sayso.models.granite import granite_hybrid
from sayso.models.graph import Graph
from sayso.models.lfm2 import lfm2
from sayso.models.llama import llama, mistral, mixtral
from sayso.models.ministral3 import ministral3
from sayso.models.module import Module
from sayso.models.nemotron_h import nemotron_h
from sayso.models.phi3 import phi3
from sayso.models.qwen import qwen2, qwen3, qwen3_moe
from sayso.models.qwen3_5 import qwen3_5, qwen3_next
from sayso.models.rwkv4 import rwkv4
from sayso.models.rwkv7 import rwkv7
from sayso.models.settings import Settings
from sayso.models.smollm3 import smollm3
from sayso.models.smolvlm import smolvlm
from sayso.models.weights import Weights
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.fp8 import widen_fp8

# By config.json's model_type, and by GGUF's general.architecture.
_FAMILIES: dict[Callable[[Module], None], str] = {
    llama: "llama",
    mistral: "mistral",
    mixtral: "mixtral",
    qwen2: "qwen2",
    qwen3: "qwen3",
    qwen3_moe: "qwen3_moe qwen3moe",
    qwen3_5: "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text qwen35 qwen35moe",
    qwen3_next: "qwen3_next qwen3next",
    gemma3: "gemma3 gemma3_text",
    gemma4: "gemma4 gemma4_text",
    gpt_oss: "gpt_oss gpt-oss",
    lfm2: "lfm2 lfm2_moe lfm2moe",
    deepseek_v3: "deepseek_v3 deepseek2",
    glm4_moe_lite: "glm4_moe_lite",
    ministral3: "ministral3 mistral3",
    granite_hybrid: "granitemoehybrid granitehybrid",
    nemotron_h: "nemotron_h nemotron_h_moe",
    smollm3: "smollm3",
    smolvlm: "idefics3 smolvlm",
    phi3: "phi3",
    gpt2: "gpt2",
    bert: "bert",
    roberta: "roberta xlm-roberta",
    rwkv4: "rwkv4",
    rwkv7: "rwkv7",
}
ARCHITECTURES = {name: family for family, names in _FAMILIES.items() for name in names.split()}


def describe(checkpoint: Checkpoint, graph: Graph, adapters: Sequence[Adapter] = ()) -> None:
    """Build a model's whole graph, which checks every setting and shape but reads no matrix."""
    if checkpoint.architecture not in ARCHITECTURES:
        raise UnsupportedModel(
            f"The architecture {checkpoint.architecture!r} is not supported by sayso's kernels."
        )
    settings, tensors = Settings(checkpoint), checkpoint.tensors
    if settings.quantization("mxfp4" if checkpoint.architecture == "gpt_oss" else "fp8") == "fp8":
        tensors = widen_fp8(tensors, settings.get("quantization_config.weight_block_size"))
    model = Module(graph, settings, Weights(tensors, settings.is_gguf), tuple(adapters))
    try:
        ARCHITECTURES[checkpoint.architecture](model)
    except ValueError as error:
        raise UnsupportedModel(f"This model's shape is not supported: {error}.") from error
    settings.refuse_unread()
    model.weights.refuse_unread()
    for adapter in adapters:
        adapter.refuse_unread(model.weights)
