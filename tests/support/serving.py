"""A real server on loopback, in this process, so that tests can also look at its engine."""

import json
import threading
import time
from contextlib import contextmanager

from sayso.server.app import create_app
from sayso.server.listener import HttpServer, bind, url_of
from sayso.server.settings import ServerSettings


@contextmanager
def serving(*models, **settings):
    server = HttpServer(create_app(models, ServerSettings(**settings)))
    with bind("127.0.0.1", 0) as listener:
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
