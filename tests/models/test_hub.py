"""Hub ids, against a mock hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

import sayso
from sayso.weights.hub import fetch
from tests.models import families

REPOSITORY = "owner/repo"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.downloads, self.failure = {}, [], None

    def publish(self, *names):
        self.files |= {name: name.encode() for name in names}

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.failure or f"/{REPOSITORY}" not in path:
            status, code = hub.failure or (404, "RepoNotFound")
            self.answer(b"{}", status, {"X-Error-Code": code})
        elif file := re.fullmatch(rf"/{REPOSITORY}/resolve/\w+/(.+)", path):
            hub.downloads += [file[1]] * (self.command == "GET")
            content = hub.files[file[1]]
            self.answer(content, 200, {"ETag": blob_id(content), "X-Repo-Commit": hub.commit})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": blob_id(content)}
                for name, content in hub.files.items()
            ]
            self.answer(json.dumps(tree).encode())
        else:
            listed = [{"rfilename": name} for name in hub.files]
            about = {"id": REPOSITORY, "sha": hub.commit, "siblings": listed}
            self.answer(json.dumps(about).encode())

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        # The client reads HF_ENDPOINT and the like into these when it is first imported.
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        yield hub
        hub.shutdown()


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
