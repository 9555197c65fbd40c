"""A real server on loopback, in this process, so that tests can also look at its engine."""

import json
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from sayso.loading.budget import Footprint
from sayso.loading.catalog import Catalog, CatalogSettings, open_catalog
from sayso.loading.ledger import Needs
from sayso.loading.listed import Listed
from sayso.loading.pool import Pool
from sayso.loading.settings import LoadSettings
from sayso.server.app import create_app
from sayso.server.listener import HttpServer, bind, url_of
from sayso.server.settings import ServerSettings

_NOTHING = Footprint(weights=0, scratch=0, context_size=0, cache_for=int, usual_cache=0)


class _Lent(Listed):
    def __init__(self, model):
        super().__init__([model.name], Path(), LoadSettings())
        self.prepare = lambda: SimpleNamespace(needs=Needs(_NOTHING, 0), start=lambda *_: model)


class _Borrowing(Pool):
    def _stop(self, model):
        pass

    _discard = _stop


def catalog_of(*models):
    """Of models that tests share, and that it therefore never closes."""
    named, pool = list(map(_Lent, models)), _Borrowing(LoadSettings())
    pool.preload(named)
    return Catalog(named, pool, LoadSettings(), CatalogSettings())


def serving(*models, **settings):
    return serving_catalog(catalog_of(*models), **settings)


def serving_files(paths, loading, aliases=(), **settings):
    return serving_catalog(open_catalog(paths, aliases, loading), **settings)


@contextmanager
def serving_catalog(catalog, **settings):
    server = HttpServer(create_app(catalog, ServerSettings(**settings)))
    with closing(catalog), bind("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def events(response):
    """The JSON of each server-sent event."""
    assert response.status_code == 200, response.text
    lines = [line for line in response.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line[6:]) for line in lines if line != "data: [DONE]"]


def warning_codes(reply):
    return [warning["code"] for warning in reply["sayso"]["warnings"]]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def text(reply):
    return reply["choices"][0]["text"]


def joined(chunks, index=0):
    return "".join(c["text"] for chunk in chunks for c in chunk["choices"] if c["index"] == index)


def worker_chunks(response):
    """The JSON of each chunk of a FastChat worker's stream."""
    assert response.status_code == 200 and response.content.endswith(b"\0"), response.text
    return [json.loads(chunk) for chunk in response.content.split(b"\0")[:-1]]
