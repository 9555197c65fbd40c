"""A large value in each list, map and text of each route, sent to a server with capped memory.

The routes come from the route table and the fields from their description, so a new one needs no
work here.
"""

import json
import re
import resource
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import httpx2
import pytest

from sayso.server.app import dialect_routes
from tests.support.command import SAYSO, listening
from tests.support.serving import ok

ITEMS = 100_000
LONG_TEXT = "a b " * 250_000
CAP_BYTES = 2 << 30  # of address space that can be written, beyond what the idle server has
MOST_GROWTH = 256 << 20  # of resident memory, for one request
MOST_SECONDS = 10  # of processor time: far above linear work, and far below quadratic

# Paths that are other spellings of one route are left out.
ROUTES = {(route.body, route.method): route for route in reversed(dialect_routes()) if route.body}
PLACES = sorted({(route.method, route.path) for route in ROUTES.values()})


class Shapes:
    def __init__(self, description):
        self._named = description["components"]["schemas"]
        self._tried = set()

    def options(self, schema):
        if "$ref" in schema:
            return self.options(self._named[schema["$ref"].rpartition("/")[2]])
        if union := schema.get("anyOf") or schema.get("oneOf"):
            return [option for each in union for option in self.options(each)]
        return [] if schema.get("type") == "null" else [schema]

    def small(self, schema):
        schema = next(iter(self.options(schema)), {})
        if "const" in schema or "enum" in schema:
            return schema.get("const") or schema["enum"][0]
        match schema.get("type"):
            case "array":
                return [self.small(schema.get("items") or {})]
            case "object":
                return {n: self.small(schema["properties"][n]) for n in schema.get("required", ())}
        return {"integer": 1, "number": 1, "boolean": False}.get(schema.get("type"), "a")

    def large(self, schema):
        """Each is a place and a value. An object that many routes share is tried on the first."""
        for option in self.options(schema):
            kind = option.get("type")
            if kind in ("string", None) and not option.keys() & {"const", "enum"}:
                yield "", LONG_TEXT
            if kind in ("array", None):
                items = option.get("items") or {}
                yield " of bad items", [1.5, None] * (2 * ITEMS)
                yield " of many items", [self.small(items)] * ITEMS
                if items:
                    yield from ((f"[0]{at}", [value]) for at, value in self.large(items))
            if kind == "object" and "properties" not in option:
                yield " of bad items", dict.fromkeys(map(str, range(ITEMS)), "a")
                yield " of many items", dict.fromkeys(map(str, range(ITEMS)), 1)
            elif kind == "object" and id(option) not in self._tried:
                self._tried.add(id(option))
                yield from self.in_each_field(option, self.small(option))

    def in_each_field(self, schema, sound):
        yield " of unknown fields", sound | dict.fromkeys(map(str, range(ITEMS)), 1)
        for name, field in schema.get("properties", {}).items():
            yield from ((f".{name}{at}", sound | {name: value}) for at, value in self.large(field))


class Watched:
    def __init__(self, server, http, threads):
        self.http, self._threads = http, threads
        self._folder = Path(f"/proc/{server.process.pid}")
        cap = self._bytes("VmData") + CAP_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))

    def faults(self, method, path, body):
        (self._folder / "clear_refs").write_text("5")  # forgets the peak
        memory, seconds = self._bytes("VmRSS"), self._seconds()
        sent = self._threads.submit(self.http.request, method, path, content=json.dumps(body))
        while wait([sent], 0.2).not_done:
            ok(self.http.get("/health", timeout=MOST_SECONDS))
        if (status := sent.result().status_code) >= 500 and status != 501:
            yield sent.result().text[:200]
        if (growth := self._bytes("VmHWM") - memory) > MOST_GROWTH:
            yield f"{growth >> 20} MiB"
        if (spent := self._seconds() - seconds) > MOST_SECONDS:
            yield f"{spent:.0f} s"

    def _bytes(self, name):
        return int(re.search(rf"{name}:\s*(\d+)", (self._folder / "status").read_text())[1]) << 10

    def _seconds(self):
        return sum(map(int, (self._folder / "stat").read_text().split()[13:15])) / 100


@pytest.fixture(scope="module")
def server(tiny_folder, tmp_path_factory):
    command = [*SAYSO, "serve", tiny_folder, "--port", 0, "--threads", 1, "--ctx-size", 64]
    with (
        listening(command, tmp_path_factory.mktemp("large") / "log") as server,
        httpx2.Client(base_url=server.url, timeout=120) as http,
        ThreadPoolExecutor(1) as threads,
    ):
        yield Watched(server, http, threads)


@pytest.fixture(scope="module")
def description(server):
    return ok(server.http.get("/openapi.json"))


@pytest.fixture(scope="module")
def shapes(description):
    return Shapes(description)


@pytest.mark.parametrize(("method", "path"), PLACES)
def test_a_large_value_in_any_field_harms_nobody(server, description, shapes, method, path):
    def is_served(body):
        return server.http.request(method, path, json=body).status_code == 200

    # OpenAPI gives a GET no body, so that is described only for the path's POST.
    operation = description["paths"][path]["post" if method == "GET" else method.lower()]
    content = operation["requestBody"]["content"]
    faults = []
    for schema in shapes.options(content["application/json"]["schema"]):
        # A large value gets furthest in a body that is otherwise served.
        least, fields = shapes.small(schema), schema.get("properties", {})
        fuller = (least | {name: shapes.small(field)} for name, field in fields.items())
        sound = next(filter(is_served, [least, *fuller]), least)
        for place, body in shapes.in_each_field(schema, sound):
            faults += [(place, fault) for fault in server.faults(method, path, body)]

    assert faults == []
    ok(server.http.get("/health"))
