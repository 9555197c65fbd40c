"""Finding a projector, and refusing one that does not fit."""

import os

import pytest
from typer.testing import CliRunner

import sayso
from sayso.cli import app
from sayso.loading.catalog import open_catalog
from sayso.loading.settings import LoadSettings
from sayso.models.graph import Graph
from sayso.weights.gguf_names import projector_for
from sayso.weights.locate import find
from tests.models import families
from tests.models.vision import files
from tests.support.hub import REPOSITORY
from tests.support.pictures import asking, blotches

LOADING = {"context_size": 256, "threads": 1}
ASKING = {"messages": [asking(blotches(), "What?")], "max_tokens": 4, "temperature": 0}


@pytest.fixture
def path(tmp_path):
    return files.write_gguf(tmp_path, "smolvlm")


@pytest.mark.parametrize(
    ("model", "others", "chosen"),
    [
        ("A-Q4_K_M", ["mmproj-F32", "mmproj-BF16", "mmproj-F16"], "mmproj-F16"),
        ("A-4B-Q8_0", ["mmproj-model-f16", "A-4B.mmproj-Q8_0", "B-Q8_0"], "A-4B.mmproj-Q8_0"),
        ("A-4B-Q8_0", ["A-9B-Q8_0", "mmproj-A-9B-F16"], None),
        ("renamed", ["mmproj-A-F16"], "mmproj-A-F16"),
        ("Q4_K_M/A-Q4_K_M-00001-of-00002", ["mmproj-F16"], "mmproj-F16"),
        ("text/A-Q4_K_M", ["mmproj-F16", "other/mmproj-F16"], None),
    ],
)
def test_a_projector_is_chosen_by_its_name(model, others, chosen):
    names = [f"{name}.gguf" for name in (model, *others)]

    assert projector_for(names[0], names) == (chosen and f"{chosen}.gguf")


def test_a_repositorys_projector_comes_with_its_model(hub):
    hub.publish("A-Q4_K_M.gguf", "A-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf")
    with pytest.raises(sayso.ModelError, match="not a GGUF file"):
        sayso.load(REPOSITORY, mmproj=False)
    assert hub.downloads == ["A-Q4_K_M.gguf"]

    with pytest.raises(sayso.ModelError, match="not a GGUF file"):
        sayso.load(REPOSITORY)
    assert hub.downloads == ["A-Q4_K_M.gguf", "mmproj-F16.gguf"]
    assert find(REPOSITORY).path.with_name("mmproj-F16.gguf").exists()


def test_a_projector_is_found_or_named_or_left_out(path):
    with sayso.load(path, **LOADING) as model:
        found = model.chat(**ASKING).text
    with (
        sayso.load(path, **LOADING, mmproj=False) as model,
        pytest.raises(sayso.RequestError, match="--no-mmproj"),
    ):
        model.chat(**ASKING)
    moved = path.with_name("mmproj-F32.gguf").rename(path.with_name("eyes"))
    with sayso.load(path, **LOADING) as model, pytest.raises(sayso.RequestError, match="--mmproj"):
        model.chat(**ASKING)
    with sayso.load(path, **LOADING, mmproj=moved) as model:
        assert model.chat(**ASKING).text == found


def test_another_models_projector_is_refused_only_if_it_was_named(path):
    projector = path.with_name("mmproj-F32.gguf")
    other = families.write_gguf(path.with_name("other.gguf"), "qwen3")
    with sayso.load(other, **LOADING) as model:
        assert model.generate("a", max_tokens=1).report.generated == 1
    for model, named, words in (
        (other, projector, "does not go with a qwen3 model"),
        (path, path, "not a projector"),
        (path, path.with_name("none"), "Cannot read"),
    ):
        with pytest.raises(sayso.ModelError, match=words):
            sayso.load(model, mmproj=named)


def test_a_named_projector_is_only_the_first_models(path):
    other = families.write_gguf(path.with_name("other.gguf"), "qwen3")
    settings = LoadSettings(**LOADING, mmproj=path.with_name("mmproj-F32.gguf"))
    catalog = open_catalog([str(path), str(other)], (), settings)
    try:
        assert [listed.model.chat.sees for listed in catalog.models] == [True, False]
    finally:
        catalog.close()


def test_the_encoders_weights_are_read_at_the_first_image(path, monkeypatch):
    reads, read = [], Graph.read_matrices
    monkeypatch.setattr(Graph, "read_matrices", lambda graph: reads.append(graph) or read(graph))
    with sayso.load(path, **LOADING) as model:
        model.chat([asking("Hello")], max_tokens=1)
        assert len(reads) == 1
        for seed in (1, 2):
            model.chat([asking(blotches(seed))], max_tokens=1)
        assert len(reads) == 1 + 3  # its stages


def test_a_projector_that_is_replaced_before_the_first_image_is_not_read(path):
    with sayso.load(path, **LOADING) as model:
        os.utime(path.with_name("mmproj-F32.gguf"), (1, 1))
        with pytest.raises(sayso.EngineError, match="has changed"):
            model.chat(**ASKING)
        assert model.chat([asking("Hello")], max_tokens=1).report.generated == 1


def test_python_and_the_terminal_take_files(path):
    blotches().save(photo := path.with_name("a photo.png"))
    with sayso.load(path, **LOADING) as model:

        def answer(image):
            parts = [{"type": "image", "image": image}, {"type": "text", "text": "What?"}]
            reply = model.chat(
                **ASKING | {"messages": [{"role": "user", "content": parts}]}, logprobs=True
            )
            return reply.text, reply.choices[0].tokens[0].score

        answers = [answer(image) for image in (photo, photo.read_bytes(), blotches())]
        assert answers[0] == answers[1] == answers[2] != answer(blotches(1))
        with pytest.raises(sayso.RequestError, match="opens no file"):
            answer(str(photo))
    line = ["run", str(path), "What?", "-n", "4", "--temp", "0", "-c", "256"]

    assert CliRunner().invoke(app, [*line, "--image", str(photo)]).stdout == f"{answers[0][0]}\n"
    assert CliRunner().invoke(app, line).stdout != f"{answers[0][0]}\n"
