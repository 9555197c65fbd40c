"""Who may talk to the server: by key, and by the page that a browser says is behind it."""

import hashlib
import hmac
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from sayso.dialects.strays import error_shape
from sayso.errors import RequestError
from sayso.server.replies import refusal
from sayso.server.settings import ServerSettings

_USUAL_PORTS = {"http": 80, "https": 443}


def check_key(headers: Headers, keys: Sequence[str]) -> int:
    """Returns the key's number, from 1, or 0 if the server has none."""
    if not keys:
        return 0
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""]
    sent = [text.strip().encode("latin-1") for text in offered]
    for number, key in enumerate(keys, 1):
        if any(hmac.compare_digest(text, key.encode()) for text in sent):
            return number
    problem = "The API key is wrong" if any(sent) else "This server needs an API key"
    message = f"{problem}: send it as `Authorization: Bearer KEY`."
    raise RequestError(message, code="invalid_api_key", status=401)


def key_salt(key: str) -> str:
    """Not its number: a cache on disk outlives the order of the keys."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def is_local(host: str) -> bool:
    """0.0.0.0 is not loopback, but people type it, and it reaches no other machine."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _place(url: str) -> tuple[str, str, int | None]:
    """The scheme, host and port, or nothing if they cannot be read."""
    try:
        parts = urlsplit(url.strip().lower())
        port = None if parts.port == _USUAL_PORTS.get(parts.scheme) else parts.port
        return parts.scheme, (parts.hostname or "").rstrip("."), port
    except ValueError:
        return "", "", None


class BrowserGuard:
    """Any page can make a browser send requests here, also through a name that it points at us."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        # Only origins that have passed get this far.
        self._app = CORSMiddleware(
            app,
            allow_origin_regex=".*",
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["x-request-id", "retry-after"],
        )
        self._literal = {"*", "null"}.intersection(settings.allowed_origins)
        self._origins = {_place(url) for url in settings.allowed_origins if "://" in url}
        self._names = {host for _, host, _ in self._origins}
        self._names |= {name.lower() for name in settings.own_names}
        is_exposed = bool(settings.api_keys) or not settings.is_loopback
        self._takes_any_host = is_exposed or "*" in self._literal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (problem := self._problem(Headers(scope=scope))):
            error = RequestError(problem, code="forbidden", status=403)
            return await refusal(error, error_shape(scope["path"]).body)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _problem(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        name = _place(f"//{host}")[1]
        if not (self._takes_any_host or is_local(name) or name in self._names):
            return (
                f"This server has no key, so it does not answer to the name {host[:200]!r}: start "
                "it with --api-key, or with --allow-origin and that name."
            )
        if origin is None or self._literal & {"*", origin}:
            return None
        place = _place(origin)
        is_own = place[1] and place == _place(f"{place[0]}://{host}")
        if is_own or is_local(place[1]) or place in self._origins:
            return None
        return (
            f"Pages from {origin[:200]!r} may not use this server unless --allow-origin names it."
        )
