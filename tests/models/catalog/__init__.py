"""The table of tiny models: each one's config.json, how it is saved, and what would be a mistake.

After a change, `python -m tests.models.record NAME` records that family again.
"""

from tests.models.catalog import convolutions, dense, gemma4, mixtures, qwen

FAMILIES = (
    dense.FAMILIES | mixtures.FAMILIES | qwen.FAMILIES | gemma4.FAMILIES | convolutions.FAMILIES
)
_SAMPLES = [
    *("gemma3-odd", "ministral3", "mixtral", "gpt-oss-mxfp4", "deepseek-v3", "qwen3-next"),
    *("qwen3.5-moe", "gemma4-shared", "gemma4-moe", "lfm2-moe", "granite-h-moe"),
    "nemotron-h-latent",
]
# Between them, these have each kind of layer, norm, activation, position and mask.
EACH_KERNEL = [*_SAMPLES, "phi3-long", "gpt2", "bert"]
# These have each way of keeping a context, and each architecture with experts or a state.
EACH_MEMORY = [*_SAMPLES, "smollm3", "qwen3-moe", "qwen3.5", "glm4-moe-lite", "lfm2"]
