"""Whole HTTP responses."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from sayso.dialects.route import status_of
from sayso.errors import SaysoError

_CLOSE = {"connection": "close"}
_ADVICE = {
    401: {"www-authenticate": "Bearer"},
    408: _CLOSE,
    429: {"retry-after": "1"},
    431: _CLOSE,
}
# Serializing holds the interpreter's lock, so a large reply is done in parts.
_ITEMS_AT_ONCE = 1024
_LONG = 64  # items, in a list that is worth dividing


def is_large(data: Any) -> bool:
    """Whether it has a long list. The items of a list are taken to be like its first."""
    if isinstance(data, dict):
        return any(map(is_large, data.values()))
    is_list = isinstance(data, list | tuple) and len(data) > 0
    return is_list and (len(data) > _LONG or is_large(data[0]))


def large_json_response(data: Any) -> Response:
    return Response(b"".join(_in_parts(data)), media_type="application/json")


def _in_parts(data: Any) -> Iterator[bytes]:
    if not is_large(data):
        yield to_json(data)
    elif isinstance(data, dict):
        for number, (key, value) in enumerate(data.items()):
            yield (b"," if number else b"{") + to_json(str(key)) + b":"
            yield from _in_parts(value)
        yield b"}"
    else:
        step = 1 if is_large(data[0]) else _ITEMS_AT_ONCE
        for start in range(0, len(data), step):
            yield b"," if start else b"["
            if step == 1:
                yield from _in_parts(data[start])
            else:
                yield to_json(data[start : start + step])[1:-1]
        yield b"]"


def json_response(data: Any, status: int = 200) -> Response:
    return Response(to_json(data), status, media_type="application/json")


def refusal(error: SaysoError, render: Callable[[SaysoError], Any]) -> Response:
    body, status = render(error), status_of(error)
    if isinstance(body, bytes):
        response = Response(body, status, media_type="application/octet-stream")
    else:
        response = json_response(body, status)
    response.headers.update(_ADVICE.get(status, {}))
    return response
