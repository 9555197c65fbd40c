"""Anthropic's error object."""

from sayso.dialects.route import Json, event, status_of
from sayso.errors import ContextOverflow, RequestError, SaysoError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}
NO_THREADS = "thread_unsupported_request"  # on which the SDKs send the whole chat instead


def error_body(error: SaysoError) -> Json:
    body: Json = {"type": _TYPES.get(status_of(error), "invalid_request_error")}
    body["message"] = str(error)
    if isinstance(error, ContextOverflow):
        # Claude Code compacts a chat when it reads these words.
        count, most = error.prompt_tokens, min(error.limit, error.prompt_tokens - 1)
        body["message"] = f"prompt is too long: {count} tokens > {most} maximum. {error}"
    if isinstance(error, RequestError) and error.code:
        body["details"] = {"error_code": error.code}
    return {"type": "error", "error": body}


def error_event(error: SaysoError) -> bytes:
    return event(error_body(error), "error")
