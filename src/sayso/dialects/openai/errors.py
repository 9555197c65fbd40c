"""OpenAI's error object."""

from typing import Any

from sayso.dialects.route import event, status_of
from sayso.errors import RequestError, SaysoError


def error_body(error: SaysoError) -> dict[str, Any]:
    param, code = (error.param, error.code) if isinstance(error, RequestError) else (None, None)
    type = "invalid_request_error" if status_of(error) < 500 else "server_error"
    return {"error": {"message": str(error), "type": type, "param": param, "code": code}}


def error_event(error: SaysoError) -> bytes:
    return event(error_body(error))
