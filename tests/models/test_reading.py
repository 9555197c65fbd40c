"""What lies beside a model's weights is read, or refused by name."""

import json
import shutil

import numpy as np
import pytest

import sayso
from sayso.loading.inspection import inspect_model
from sayso.loading.load import LoadSettings, load_model
from tests.models import families


@pytest.fixture
def folder(tmp_path):
    """With a small vocabulary, which loads at once."""
    families.write_folder(tmp_path / "small", "llama")
    return tmp_path / "small"


def gguf_with(path, adjust):
    def add_vocabulary(writer):
        families.add_vocabulary(writer)
        adjust(writer)

    return families.write_gguf(path, "llama", vocabulary=add_vocabulary)


def fingerprint(model, **settings):
    loaded = load_model(model, LoadSettings(**{"threads": 1} | settings))
    loaded.engine.close()
    return loaded.fingerprint


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def test_whatever_changes_a_reply_changes_the_fingerprint(folder, tmp_path):
    seen = [fingerprint(folder)]
    assert fingerprint(shutil.copytree(folder, tmp_path / "copy"), threads=2) == seen[0]

    for settings in (
        {"context_size": 32},
        {"chat_template": "{{ messages[0].content }}"},
        {"chat_template_kwargs": {"a": 1}},
        {"quantize": "none"},
        {"pooling": "last"},
        {"token_healing": True},
        {"request_defaults": {"top_k": 1}},
    ):
        seen.append(fingerprint(folder, **settings))
    for name, changes in (
        ("config.json", {"rms_norm_eps": 0.01}),
        ("generation_config.json", {"eos_token_id": 7}),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
    ):
        edit(folder / name, **changes)
        seen.append(fingerprint(folder))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("name", ["model.norm.weight", "model.layers.1.mlp.up_proj.weight"])
def test_one_changed_tensor_changes_the_fingerprint(folder, tmp_path, name):
    weights = dict(families.tensors("llama"))
    weights[name] = weights[name] * 2
    changed = families.write_folder(tmp_path / "changed", "llama", weights=weights)

    assert fingerprint(changed) != fingerprint(folder)


def test_a_tokenizer_may_have_a_byte_order_mark(folder):
    with sayso.load(folder) as model:
        expected = model.tokenize("abc")
    path = folder / "tokenizer.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())

    with sayso.load(folder) as model:
        assert model.tokenize("abc") == expected


@pytest.mark.parametrize("text", ["", "\ufeff \r\n"])
def test_an_empty_template_is_refused(folder, text):
    (template := folder.parent / "empty.jinja").write_text(text)

    with pytest.raises(sayso.ModelError, match=r"empty\.jinja is empty"):
        sayso.load(folder, chat_template=template)


def test_a_context_of_0_is_the_models_and_a_longer_one_gets_a_warning(folder, caplog):
    edit(folder / "config.json", max_position_embeddings=40_000)
    sizes = [
        inspect_model(folder, LoadSettings(context_size=size)).needs.context_size
        for size in (None, 0)
    ]
    assert sizes == [32768, 40_000] and not caplog.text

    edit(folder / "config.json", max_position_embeddings=16)
    with sayso.load(folder, context_size=64) as model:
        assert model.generate([1] * 40, max_tokens=8, ignore_eos=True).report.generated == 8
    assert "trained for 16" in caplog.text


def test_learned_positions_end_with_their_table(tmp_path, caplog):
    families.write_folder(tmp_path / "gpt2", "gpt2")
    needs = inspect_model(tmp_path / "gpt2", LoadSettings(context_size=100_000)).needs

    assert needs.context_size == needs.trained_context and "not 100000" in caplog.text


def test_pooling_can_be_chosen(folder):
    def embedding(pooling):
        with sayso.Model(load_model(folder, LoadSettings(pooling=pooling))) as model:
            return model.embed([[1, 2, 3], [1, 5, 6]])

    assert np.array_equal(*embedding("first")) and not np.allclose(*embedding(None))


def test_metadata_that_changes_the_maths_is_refused_by_name(tmp_path):
    def adjust(writer):
        writer.add_uint32("prism.hadamard.version", 1)

    path = gguf_with(tmp_path / "folded.gguf", adjust)
    needs = inspect_model(path, LoadSettings()).needs

    assert needs.runtime is None and "prism.hadamard.version" in needs.reason
    for runtime in ("auto", "llamacpp"):
        with pytest.raises(sayso.ModelError, match=r"Cannot load folded: prism\.hadamard\.version"):
            sayso.load(path, runtime=runtime)


def test_a_ggufs_advice_is_read_and_unknown_metadata_is_named(tmp_path, caplog):
    def adjust(writer):
        writer.add_float32("general.sampling.temp", 0.6)
        writer.add_int32("general.sampling.top_k", 20)
        writer.add_float32("general.sampling.top_p", 7)
        writer.add_string("somebody.converted_on", "a Tuesday")

    path = gguf_with(tmp_path / "advised.gguf", adjust)
    found = inspect_model(path, LoadSettings())

    assert found.recommended_sampling == {"temperature": 0.6, "top_k": 20}
    assert "top_p = 7" in caplog.text and "somebody" in caplog.text


@pytest.mark.parametrize("damage", ["classifier", "architecture", "setting", "tokenizer"])
def test_inspect_and_serve_give_one_reason_and_name_the_model(tmp_path, damage):
    weights = dict(families.tensors("bert"))
    if damage == "classifier":  # as a cross-encoder has
        weights["classifier.weight"] = np.ones((1, 8), np.float32)
    families.write_folder(folder := tmp_path / "odd", "bert", weights=weights)
    changes = {"architecture": {"model_type": "mamba"}, "setting": {"hidden_size": "wide"}}
    edit(folder / "config.json", **changes.get(damage, {}))
    if damage == "tokenizer":
        (folder / "tokenizer.json").write_text("{")

    with pytest.raises(sayso.ModelError, match=r"^Cannot load odd: ") as refusal:
        sayso.load(folder)
    try:
        needs = inspect_model(folder, LoadSettings()).needs
    except sayso.ModelError as error:
        assert str(error) == str(refusal.value)
    else:
        assert needs.runtime is None and needs.reason in str(refusal.value)
