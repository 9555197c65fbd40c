"""Each vision encoder with its text model against transformers, on seeded random weights."""

import json

import gguf
import numpy as np
import pytest

import sayso
from tests.models import families
from tests.models.test_families import TOLERANCE
from tests.models.vision import files
from tests.models.vision.catalog import VISION_FAMILIES
from tests.support import tiny
from tests.support.pictures import asking, blotches

LOADING = {"context_size": 512, "threads": 1, "quantize": "none"}
FORCING = {"logit_bias": {files.FORCED: 100}, "max_tokens": files.STEPS, "temperature": 0}
SCORING = FORCING | {"logprobs": True, "top_logprobs": files.ALTERNATIVES}


def scores(reply):
    each = [token.score for token in reply.choices[0].tokens]
    return np.array([[score.logprob, *(value for _, value in score.best)] for score in each])


def errors(path, name, **settings):
    with sayso.load(path, **LOADING | settings) as model:
        reply = model.chat([asking(*files.QUESTION)], **SCORING)
    assert reply.report.prompt == files.recorded(name)["prompt_tokens"]
    return np.abs(scores(reply) - files.recorded(name)["values"])


@pytest.mark.parametrize("name", VISION_FAMILIES)
def test_safetensors_match_transformers(tmp_path, name):
    assert errors(files.write_folder(tmp_path, name), name).max() < TOLERANCE


@pytest.mark.parametrize("name", VISION_FAMILIES)
def test_the_converters_gguf_and_projector_match_and_q8_0_stays_close(tmp_path, name):
    path, loading = files.write_gguf(tmp_path, name), VISION_FAMILIES[name].loading

    assert errors(path, name, **loading).max() < TOLERANCE
    # Of GGUF files, only a projector is quantized at load, so this error is the encoder's alone.
    assert 0.001 < errors(path, name, **loading, quantize="q8_0").mean() < 0.04


def test_a_projector_in_q8_0_with_the_older_names_stays_close(tmp_path):
    path, swapped = (
        files.write_gguf(tmp_path, "gemma3"),
        {"ffn_up": "ffn_down", "ffn_down": "ffn_up"},
    )
    writer = gguf.GGUFWriter(tmp_path / "older.gguf", "clip")
    for key, (value, *kinds) in files.recorded("gemma3")["projector"]["gguf_settings"].items():
        writer.add_key_value(f"clip.{key}", value, *(gguf.GGUFValueType[kind] for kind in kinds))
    for tensor in gguf.GGUFReader(tmp_path / "mmproj-F32.gguf").tensors:
        is_matrix = ".blk." in tensor.name and tensor.data.ndim == 2
        type = ("F16" if tensor.data.shape[1] % 32 else "Q8_0") if is_matrix else "F32"
        kind = gguf.GGMLQuantizationType[type]
        name = ".".join(swapped.get(part, part) for part in tensor.name.split("."))
        writer.add_tensor(name, gguf.quantize(tensor.data, kind), raw_dtype=kind)
    older = tiny.finish(writer, tmp_path / "older.gguf")

    assert 0.001 < errors(path, "gemma3", mmproj=older).mean() < 0.04


@pytest.mark.parametrize("name", VISION_FAMILIES)
def test_a_mistake_fails_the_comparison(tmp_path, name):
    family = VISION_FAMILIES[name]
    for mistake in family.mistakes:
        mistaken = families.mistaken(family.config, files.tensors(name), mistake)
        assert errors(files.write_folder(tmp_path, name, *mistaken), name).max() > 4 * TOLERANCE


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma4-bidirectional"])
def test_threads_neighbours_and_the_cache_change_no_bit(tmp_path, name):
    folder, chat = files.write_folder(tmp_path, name), [asking(*files.QUESTION)]
    with sayso.load(folder, **LOADING) as model:
        alone = scores(model.chat(chat, **SCORING))
    with sayso.load(folder, **LOADING | {"threads": 3}) as model:
        # While this one decodes, the others' prompts are cut into small steps.
        decoding = model.stream("Once", max_tokens=500, ignore_eos=True)
        next(decoding)
        others = [[asking("x" * 50 * n, blotches(n))] for n in range(3)]
        crowded = model.chat_many([*others, chat], **SCORING, cache_prompt=False)[-1]
        model.chat([asking(*files.QUESTION[:-1], " or not?")], **SCORING)
        resumed = model.chat(chat, **SCORING)

    assert resumed.report.processed == len("?;a:")
    assert np.array_equal(scores(crowded), alone) and np.array_equal(scores(resumed), alone)


def test_a_tile_that_is_larger_than_a_usual_step_is_computed_whole(tmp_path):
    name = "gemma4-bidirectional"
    weights, table = (
        files.tensors(name),
        "model.vision_tower.patch_embedder.position_embedding_table",
    )
    weights[table] = np.tile(weights[table], (1, 6, 1))
    folder = files.write_folder(tmp_path, name, weights=weights)
    with sayso.load(folder, **LOADING, image_max_tokens=400) as model:
        reply = model.chat([asking(blotches(0, 60, 60))], **FORCING)

    assert reply.report.images == 400 + 2


@pytest.mark.parametrize("name", ["smolvlm", "qwen3.5", "gemma4-clipped"])
def test_no_shape_has_more_rows_than_is_allowed(tmp_path, name):
    with sayso.load(files.write_folder(tmp_path, name), **LOADING, image_max_tokens=20) as model:
        for size in ((5, 5), (1000, 5), (5, 1000), (135, 45)):
            report = model.chat([asking(blotches(0, *size))], **FORCING).report
            assert 3 < report.images <= 20 + 3


def test_a_template_that_takes_only_parts_is_given_texts_as_parts(tmp_path):
    folder = files.write_folder(tmp_path, "smolvlm")
    only_parts = files.template("smolvlm").replace("message.content is string", "false")
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    replies = []
    for template in (None, only_parts):
        with sayso.load(folder, **LOADING, chat_template=template) as model:
            replies.append(scores(model.chat([*chat, asking(*files.QUESTION)], **SCORING)))

    assert np.array_equal(*replies)


def test_an_encoder_that_is_not_supported_costs_only_images(tmp_path):
    folder = files.write_folder(tmp_path, "gemma3")
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_pan_and_scan": True}))
    with sayso.load(folder, **LOADING) as model:
        assert model.chat([asking("Hello")], **FORCING).report.generated == files.STEPS
        with pytest.raises(sayso.RequestError, match=r"cannot see images.*do_pan_and_scan"):
            model.chat([asking(blotches())])
