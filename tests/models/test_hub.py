"""Hub ids, against a mock hub on loopback."""

import json

import pytest
from huggingface_hub import constants
from typer.testing import CliRunner

import sayso
from sayso.cli import app
from sayso.weights.hub import fetch
from sayso.weights.locate import find
from tests.models import families
from tests.support.hub import REPOSITORY


def test_a_quantization_in_parts_is_downloaded_and_runs(hub, tmp_path):
    families.write_gguf(tmp_path / "Tiny-Q4_K_M.gguf", "qwen3", split_max_tensors=15)
    parts = {f"Q4_K_M/{path.name}": path.read_bytes() for path in tmp_path.glob("*.gguf")}
    hub.files |= parts
    hub.publish("Tiny-Q8_0.gguf", "README.md")

    with sayso.load(f"{REPOSITORY}:Q4_K_M", **families.LOADING) as model:
        assert model.name == f"{REPOSITORY}:Q4_K_M"
        assert families.measure(model, "qwen3") == pytest.approx(
            families.recorded("qwen3")["values"], abs=0.01
        )
    assert sorted(hub.downloads) == sorted(parts) and len(parts) == 2


@pytest.mark.parametrize(
    ("tag", "chosen"),
    [
        (None, "Tiny-Q4_K_M.gguf"),
        ("q4_k_m", "Tiny-Q4_K_M.gguf"),
        ("Q4_K", "Tiny.Q4_K.gguf"),
        ("Q4_0", "Tiny-Q4_0.gguf"),
        ("F16", "Tiny-f16.gguf"),
        ("Q6_K", "Tiny[v2]-Q6_K.gguf"),
        ("Tiny-imatrix-Q4_K_M.gguf", "Tiny-imatrix-Q4_K_M.gguf"),
    ],
)
def test_a_tag_chooses_one_file(hub, tag, chosen):
    hub.publish("Tiny-Q4_K_M.gguf", "Tiny-imatrix-Q4_K_M.gguf", "Tiny.Q4_K.gguf", "Tiny-Q4_0.gguf")
    hub.publish("T-Q4_0_4_4.gguf", "Tiny-f16.gguf", "T-BF16.gguf", "mmproj-F16.gguf")
    hub.publish("Tiny[v2]-Q6_K.gguf")

    assert fetch(REPOSITORY, tag).read_text() == chosen
    assert hub.downloads == [chosen]


def test_of_a_transformers_repository_no_code_or_pickle_is_downloaded(hub):
    wanted = ["1_Pooling/config.json", "config.json", "model.safetensors", "tokenizer.json"]
    hub.publish(*wanted, "pytorch_model.bin", "modeling.py", "onnx/model.onnx", "tiny.gguf")
    hub.publish("model.fp16.safetensors")

    assert (fetch(REPOSITORY, None) / "config.json").exists()
    assert sorted(hub.downloads) == wanted


def test_a_cached_model_loads_silently_and_a_new_revision_is_fetched(hub, capfd):
    hub.publish("config.json", "model.safetensors")
    folder = fetch(REPOSITORY, None)
    hub.downloads.clear()
    capfd.readouterr()

    assert fetch(REPOSITORY, None) == folder
    assert (hub.downloads, capfd.readouterr().err) == ([], "")

    hub.files["config.json"] = b"new"
    assert (fetch(REPOSITORY, None) / "config.json").read_text() == "new"
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("published", "chosen"),
    [
        ("Q2_K Q4_0 Q4_K_S Q8_0", "Q4_K_S"),
        ("Q3_K_M Q5_K_M f16", "Q5_K_M"),
        ("IQ1_M Q8_0 BF16", "Q8_0"),
        ("UD-Q4_K_XL UD-Q2_K_XL", "UD-Q4_K_XL"),
        ("F32 MXFP4", "MXFP4"),
    ],
)
def test_without_the_usual_quantization_the_nearest_is_taken_and_named(
    hub, caplog, published, chosen
):
    hub.publish(*(f"Tiny-8B-{tag}.gguf" for tag in published.split()))

    assert fetch(REPOSITORY, None).name == f"Tiny-8B-{chosen}.gguf"
    assert f"taking the nearest: Tiny-8B-{chosen}." in caplog.text


@pytest.mark.parametrize(
    "side",
    ["imatrix", "imatrix_x", "Tiny.imatrix", "mmproj-Q4_K_M", "mtp-T-Q4_K_M", "MTP/T-Q4_K_M"],
)
def test_a_side_file_is_never_taken_for_the_model(hub, side):
    hub.publish(f"{side}.gguf", "Tiny-MTP-imatrix-Q8_0.gguf")

    assert fetch(REPOSITORY, None).name == "Tiny-MTP-imatrix-Q8_0.gguf"


def test_a_file_in_a_folder_can_be_named_by_its_first_part(hub):
    parts = [f"split/Tiny-q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
    hub.publish(*parts, "Tiny-q8_0.gguf")
    fetch(REPOSITORY, parts[0])

    assert sorted(hub.downloads) == parts


@pytest.mark.parametrize("failure", [(401, ""), (401, "RepoNotFound"), (403, "GatedRepo")])
def test_the_cache_serves_when_the_hub_refuses(hub, caplog, failure):
    hub.publish("Tiny-Q4_K_M.gguf")
    path = fetch(REPOSITORY, None)
    hub.failure = failure

    assert fetch(REPOSITORY, None) == path
    assert "Using the cached copy" in caplog.text


def test_the_cache_serves_while_the_hub_is_down(hub):
    hub.publish("Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf")
    path = fetch(REPOSITORY, "Q8_0")
    hub.failure = 500, ""

    assert fetch(REPOSITORY, "Q8_0") == path
    with pytest.raises(sayso.ModelError, match=r"Cannot download.*not cached"):
        fetch(REPOSITORY, "Q4_K_M")


@pytest.mark.parametrize(
    ("model", "failure", "message"),
    [
        (f"{REPOSITORY}:Q2_K", None, "no Q2_K file.*Tiny-Q4_0, Tiny-Q8_0"),
        ("owner/other", None, "no such model on the hub"),
        (REPOSITORY, (403, "GatedRepo"), "is gated"),
    ],
)
def test_a_failure_says_what_to_do(hub, model, failure, message):
    hub.publish("Tiny-Q4_0.gguf", "Tiny-Q8_0.gguf")
    hub.failure = failure

    with pytest.raises(sayso.ModelError, match=message):
        sayso.load(model)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_pull_prints_an_id_that_stays_the_same_model_and_list_has_both(hub):
    assert json.loads(command("list", "--json")) == []
    hub.publish("Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf")
    first, pinned = hub.commit, command("pull", f"{REPOSITORY}:Q8_0").strip()
    hub.history[first], hub.files["Tiny-Q8_0.gguf"] = dict(hub.files), b"newer"
    command("pull", f"{REPOSITORY}:Q8_0")
    command("pull", REPOSITORY, "--revision", first)

    assert pinned == f"{REPOSITORY}:Q8_0@{first}"
    assert find(pinned).path.read_text() == "Tiny-Q8_0.gguf"
    listed = json.loads(command("list", "--json"))
    assert [(entry["name"], entry["size"], entry["revision"]) for entry in listed] == [
        (f"{REPOSITORY}:Q8_0", 5, hub.commit),
        (f"{REPOSITORY}:Q4_K_M@{first}", 16, first),
        (pinned, 14, first),
    ]
    assert command("list") == command("list", "--models-dir", constants.HF_HUB_CACHE)
    with pytest.raises(sayso.ModelError, match="no such revision"):
        command("pull", f"{REPOSITORY}@nothing")
    with pytest.raises(sayso.SaysoError, match="name a branch"):
        command("pull", REPOSITORY, "--revision", "../main")
