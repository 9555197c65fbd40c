"""A folder's own settings, against what sentence-transformers makes of them."""

import json

import numpy as np
import pytest

import sayso
from sayso.loading.load import LoadSettings, load_model
from sayso.models.pooling import Pooler
from tests.models import retrievers
from tests.models.retrievers import LOADING, TEXTS, recorded

TOLERANCE = 3e-3


@pytest.mark.parametrize("case", retrievers.EMBEDDERS)
def test_a_folder_is_embedded_as_its_settings_say(tmp_path, case):
    with sayso.load(retrievers.write_embedder(tmp_path, case), **LOADING) as model:
        for key, expected in recorded()[case].items():
            name = None if key == "default" else key
            rows = model.embed(TEXTS, prompt_name=name, dimensions=12, truncation="auto")
            assert rows == pytest.approx(np.array(expected), abs=TOLERANCE), key


def test_the_comparison_would_notice_a_setting_that_was_ignored():
    found = [np.array(list(recorded()[case].values())) for case in retrievers.EMBEDDERS]

    for number, one in enumerate(found):
        assert all(np.abs(one - other).max() > 5 * TOLERANCE for other in found[:number])


def test_qwen3_embedding_runs_from_gguf_and_with_no_head_refuses_to_generate(tmp_path):
    with sayso.load(retrievers.write_qwen3_embedder_gguf(tmp_path / "m.gguf"), **LOADING) as model:
        expected = np.array(recorded()["qwen3"]["default"])
        assert model.embed(TEXTS, dimensions=12) == pytest.approx(expected, abs=TOLERANCE)
    with (
        sayso.load(retrievers.write_embedder(tmp_path, "qwen3"), **LOADING) as model,
        pytest.raises(sayso.RequestError, match="cannot generate"),
    ):
        model.generate("a")


def test_prompts_are_chosen_by_name_and_never_go_before_token_ids(tmp_path):
    with sayso.load(retrievers.write_embedder(tmp_path, "default prompt"), **LOADING) as model:
        bare = model.embed("a fox", prompt_name="")

        assert np.array_equal(model.embed("a fox"), model.embed("Text: a fox", prompt_name=""))
        assert np.array_equal(model.embed(model.tokenize("a fox")), bare)
        with pytest.raises(sayso.RequestError, match="query, document, passage"):
            model.embed("a fox", prompt_name="question")
        with pytest.raises(sayso.RequestError, match="token ids"):
            model.embed([5, 6], prompt_name="query")


@pytest.mark.parametrize("pooling", ["mean", "max", "weighted_mean", "first", "last"])
def test_where_a_text_is_cut_into_chunks_changes_no_bit(pooling):
    states = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float32)
    states *= np.logspace(-9, 9, 300, dtype=np.float32)[:, None]  # so that every sum rounds

    def pooled(step):
        pooler = Pooler(pooling, 3, len(states))
        for first in range(pooler.start, len(states), step):
            pooler.add(first, states[first : first + step])
        return pooler.result().tobytes()

    assert len(set(map(pooled, (1, 7, 130, 300)))) == 1


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "mean_tokens and max_tokens"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Mish"}, "Mish"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality_config"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, "max_seq_length"),
        ("config_sentence_transformers.json", {"prompts": ["a"]}, "prompts"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "default_prompt_name"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(tmp_path, file, change, message):
    path = retrievers.write_embedder(tmp_path, "dense") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(sayso.ModelError, match=message):
        sayso.load(tmp_path, **LOADING)


def test_a_dense_layer_that_does_not_fit_or_is_a_pickle_is_refused(tmp_path):
    folder = retrievers.write_embedder(tmp_path, "dense")
    (folder / "4_Dense/model.safetensors").replace(folder / "2_Dense/model.safetensors")
    with pytest.raises(sayso.ModelError, match=r"linear\.weight has the shape"):
        sayso.load(folder, **LOADING)

    (folder / "2_Dense/model.safetensors").replace(folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(sayso.ModelError, match="pickles"):
        sayso.load(folder, **LOADING)


def test_each_setting_is_in_the_fingerprint(tmp_path):
    found = set()
    for case in (cases := ("dense", "no bias", "default prompt", "lower case", "short")):
        model = load_model(
            retrievers.write_embedder(tmp_path / case, case), LoadSettings(threads=1)
        )
        model.engine.close()
        found.add(model.fingerprint)

    assert len(found) == len(cases)
