"""A mock of the Hugging Face hub, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

REPOSITORY = "owner/repo"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.downloads, self.failure = {}, [], None
        self.history = {}  # the files of earlier commits

    def publish(self, *names):
        self.files |= {name: name.encode() for name in names}

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        asked = re.search(r"/(?:resolve|revision|tree)/(\w+)", path)
        commit = asked[1] if asked and asked[1] != "main" else hub.commit
        files = hub.files if commit == hub.commit else hub.history.get(commit)
        if hub.failure or f"/{REPOSITORY}" not in path:
            status, code = hub.failure or (404, "RepoNotFound")
            self.answer(b"{}", status, {"X-Error-Code": code})
        elif files is None:
            self.answer(b"{}", 404, {"X-Error-Code": "RevisionNotFound"})
        elif file := re.fullmatch(rf"/{REPOSITORY}/resolve/\w+/(.+)", path):
            hub.downloads += [file[1]] * (self.command == "GET")
            content = files[file[1]]
            self.answer(content, 200, {"ETag": blob_id(content), "X-Repo-Commit": commit})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": blob_id(content)}
                for name, content in files.items()
            ]
            self.answer(json.dumps(tree).encode())
        else:
            listed = [{"rfilename": name} for name in files]
            about = {"id": REPOSITORY, "sha": commit, "siblings": listed}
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


@contextmanager
def mock_hub(tmp_path, monkeypatch):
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
