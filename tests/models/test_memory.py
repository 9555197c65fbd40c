"""What the families keep of a context, and what they leave in the file."""

import gguf
import numpy as np
import pytest

import sayso
from sayso.loading.inspection import inspect_model
from sayso.loading.settings import LoadSettings
from sayso.weights.folder import read_tensors
from tests.models import families
from tests.models.families import CONFIGS, TOKENS


def lengthened(folder, name):
    config, _ = families.mistaken(CONFIGS[name], {}, {"max_position_embeddings": 1 << 20})
    return families.write_folder(folder, name, config)


def needed(folder, context):
    return inspect_model(folder, LoadSettings(context_size=context, threads=1)).needs.kv_bytes


def token_bytes(heads, values):
    """A value takes 16 bits, and each KV head of each layer has two scales."""
    return heads * (2 * values + 8)


@pytest.mark.parametrize(
    ("name", "growth"),
    [
        ("glm4-moe-lite", token_bytes(3, 512 + 64)),  # one latent row in each layer
        ("deepseek-v3", token_bytes(3, 160 + 32)),
        ("gpt-oss", token_bytes(2, 2 * 64)),  # the layer without a window
        # Two layers share two heads of 128, in a block that is rounded up to hold four windowed
        # heads of 64.
        ("gemma4-shared", token_bytes(4, 2 * 64)),
        ("mistral-window", 0),
    ],
)
def test_only_what_must_be_kept_grows_with_the_context(tmp_path, name, growth):
    folder = lengthened(tmp_path, name)

    assert needed(folder, 64_000) - needed(folder, 32_000) == 32_000 * growth


def test_a_long_context_runs_in_the_memory_of_its_window(tmp_path):
    folder = lengthened(tmp_path, "mistral-window")
    with sayso.load(folder, context_size=4096, kv_memory=needed(folder, 1024), threads=1) as model:
        report = model.generate(TOKENS * 40, max_tokens=70, ignore_eos=True).report

    assert (report.processed, report.generated) == (len(TOKENS) * 40, 70)


def in_safetensors(folder):
    families.write_folder(folder, "gemma4-shared")
    file = folder / "model.safetensors"
    table = read_tensors(file)["model.language_model.embed_tokens_per_layer.weight"].floats()
    return folder, np.memmap(file, np.float32, "r+", file.read_bytes().index(table), table.shape)


def in_gguf(folder):
    file = families.write_gguf(folder / "model.gguf", "gemma4-shared")
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(file, "r+").tensors}
    return file, tensors["per_layer_token_embd.weight"]


@pytest.mark.parametrize("write", [in_safetensors, in_gguf])
def test_gemmas_embeddings_for_each_layer_are_read_from_the_file_when_needed(tmp_path, write):
    path, table = write(tmp_path)
    with sayso.load(path, context_size=96, threads=1) as model:

        def logprobs(salt):
            reply = model.generate(TOKENS, max_tokens=0, prompt_logprobs=0, cache_salt=salt)
            return [score.logprob for score in reply.choices[0].prompt_scores]

        before = logprobs("before")
        table[TOKENS[0]] *= -1

        assert logprobs("after")[0] != before[0]
