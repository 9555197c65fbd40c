"""Whole HTTP responses."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from sayso.dialects.route import status_of
from sayso.errors import SaysoError

_ADVICE = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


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
