"""MTP heads against transformers. A wrong one would change no reply, so its logits are compared."""

import gguf
import numpy as np
import pytest

import sayso
from sayso.engine.drafts.guessing import Guesser
from sayso.engine.drafts.lookup import PromptLookup
from sayso.engine.run import collect
from sayso.sampling.sampler import Sampler
from tests.models import families, heads
from tests.models.families import TOKENS
from tests.support import drafting, tiny
from tests.support.gate import gated

TOLERANCE = 0.01  # as for the models themselves
TEXT = 2 * TOKENS
WRONG_AT = (58, 59, 63, 67)  # so that some drafts fail at once, some in part and some not at all


@pytest.fixture(autouse=True)
def at_no_cost(monkeypatch):
    drafting.at_no_cost(monkeypatch)


@pytest.fixture
def distance(monkeypatch):
    """The reply is made to follow TEXT, and so are most guesses, in steps of a real engine."""
    found, guess = {}, Guesser.guess

    def scripted(self, processor, logits):
        position = self.start + len(self.guesses)
        if self.guesses == TEXT[self.start : position]:
            found[self.start, len(self.guesses)] = logits[heads.COLUMNS].copy()
        forced = np.zeros_like(logits)
        forced[TEXT[position] - (position in WRONG_AT)] = 99
        return guess(self, processor, forced)

    monkeypatch.setattr(Guesser, "guess", scripted)
    monkeypatch.setattr(Sampler, "choose", lambda *given: TEXT[given[-1].length])
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: [])

    def distance(path, name, **settings):
        found.clear()
        with sayso.load(path, runtime="native", **families.LOADING | settings) as model:
            report = model.generate(TOKENS[:55], max_tokens=28).report
        expected = heads.recorded_logits(name)
        compared = found.keys() & expected.keys()
        assert report.drafted > report.accepted > 0 and len(compared) >= 4
        assert {depth for _, depth in compared} == set(range(heads.DEPTHS))
        return max(np.abs(found[key] - expected[key]).max() for key in compared)

    return distance


@pytest.mark.parametrize("name", heads.WITH_HEADS)
def test_a_head_in_safetensors_matches_transformers(tmp_path, distance, name):
    assert distance(families.write_folder(tmp_path, name), name) < TOLERANCE


@pytest.mark.parametrize("name", heads.WITH_HEADS[:-1])  # the converter drops DeepSeek's
def test_a_head_in_the_converters_gguf_matches_transformers(tmp_path, distance, name):
    assert distance(families.write_gguf(tmp_path / "model.gguf", name), name) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen3.5", "mtp.fc.weight"),
        ("qwen3.5", "mtp.pre_fc_norm_hidden.weight"),
        ("qwen3.5", "mtp.layers.0.self_attn.k_norm.weight"),
        ("glm4-moe-lite", "model.layers.3.enorm.weight"),
        ("glm4-moe-lite", "model.layers.3.shared_head.norm.weight"),
    ],
)
def test_the_comparison_would_notice_a_mistake(tmp_path, distance, name, tensor):
    weights = families.tensors(name)
    weights[tensor] = np.roll(weights[tensor], weights[tensor].shape[-1] // 2, -1)

    assert distance(families.write_folder(tmp_path, name, None, weights), name) > 0.1


def test_a_head_in_a_file_of_its_own(tmp_path, distance):
    whole = gguf.GGUFReader(families.write_gguf(tmp_path / "whole.gguf", "qwen3.5"))
    for file, is_head in (("model.gguf", False), ("mtp-model.gguf", True)):
        writer = gguf.GGUFWriter(tmp_path / file, "qwen35")
        for key, field in whole.fields.items():
            if key.startswith(("qwen35.", "tokenizer.")):
                writer.add_key_value(key, field.contents(), *field.types)
        for tensor in whole.tensors:
            if tensor.name.startswith("blk.4.") == is_head or not tensor.name.startswith("blk."):
                writer.add_tensor(tensor.name, tensor.data)
        tiny.finish(writer, None)
    head = tmp_path / "mtp-model.gguf"

    assert distance(tmp_path / "model.gguf", "qwen3.5", model_draft=head) < TOLERANCE
    with pytest.raises(sayso.ModelError, match=r"MTP head for .* qwen35"):
        sayso.load(families.write_gguf(tmp_path / "other.gguf", "llama"), model_draft=head)


def test_a_damaged_head_is_left_out_with_a_warning(tmp_path, caplog):
    weights = families.tensors("qwen3.5")
    del weights["mtp.layers.0.mlp.down_proj.weight"]

    with sayso.load(families.write_folder(tmp_path, "qwen3.5", None, weights), threads=1) as model:
        assert model.generate(TOKENS, max_tokens=3).report.generated == 3
    assert "MTP head is left out" in caplog.text and "ffn_down" in caplog.text


@pytest.mark.parametrize("name", ["qwen3.5-moe", "glm4-moe-lite"])
def test_a_head_changes_no_bit_in_a_crowd(tmp_path, monkeypatch, name):
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: [])
    folder, replies = families.write_folder(tmp_path, name), []
    options = {"seed": 1, "logprobs": 2, "n": 2, "logit_bias": {7: 30, 8: 29}, "max_tokens": 30}
    for speculation in (False, True):
        with (
            sayso.load(folder, threads=1, speculation=speculation) as model,
            gated(model._loaded) as gate,
        ):
            streams = [model.stream(TOKENS[:length], **options) for length in (1, 50, 72)]
            gate.open()
            replies.append(list(map(collect, streams)))

    for plain, drafted in zip(*replies, strict=True):
        assert drafted.choices == plain.choices
        assert drafted.report.drafted > drafted.report.accepted > 0 == plain.report.drafted
