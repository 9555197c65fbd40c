"""From a URL as people type it to the places where a server's routes are."""

import re
from typing import NamedTuple

import httpx2

from sayso.errors import SaysoError

_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|responses|models)$")
_VERSION = re.compile(r"/v\d\w*(?=/|$)")


class Address(NamedTuple):
    api: str  # before OpenAI's routes, such as /chat/completions
    root: str  # before a server's own, such as /tokenize


def parse_address(typed: str) -> Address:
    """No error repeats the URL, since it may hold a secret."""
    typed = typed.strip()
    try:
        url = httpx2.URL(typed if "://" in typed else f"//{typed}")
        host = url.host
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise SaysoError("This is not a URL. Give one like localhost:8000.") from error
    if url.scheme not in ("", "http", "https"):
        raise SaysoError("The URL must be an http or https one.")
    if not re.fullmatch(r"[\w.:-]+", host) or not 0 <= (url.port or 0) <= 65535:
        raise SaysoError("The URL needs a host and a valid port, like localhost:8000.")
    if url.userinfo or url.query:
        raise SaysoError("The URL cannot hold a user or a query. Give a key with --api-key.")
    origin = f"{url.scheme or _likely_scheme(host, url.port)}://{url.netloc.decode()}"
    path = _ROUTE.sub("", url.raw_path.decode().rstrip("/?"))
    if version := _VERSION.search(path):
        return Address(api=origin + path, root=origin + path[: version.start()])
    return Address(api=f"{origin}{path}/v1", root=origin + path)


def _likely_scheme(host: str, port: int | None) -> str:
    """A public name gets https, so that a key does not travel in the clear by a guess."""
    if port is not None:
        return "https" if port == 443 else "http"
    return "https" if re.search(r"\.(?!local(host)?$)[^\d.][^.]*\.?$", host) else "http"
