"""The shape of an error that is raised outside of any route, where only the path is known."""

from collections.abc import Callable
from typing import NamedTuple

from sayso.dialects import ollama
from sayso.dialects.anthropic import errors as anthropic_errors
from sayso.dialects.ollama import replies
from sayso.dialects.openai import errors as openai_errors
from sayso.dialects.route import Json
from sayso.errors import SaysoError

_OLLAMA_PATHS = tuple(route.path.partition("{")[0] for route in ollama.routes())


class ErrorShape(NamedTuple):
    body: Callable[[SaysoError], Json]
    frame: Callable[[SaysoError], bytes]  # the last of a stream


def error_shape(path: str) -> ErrorShape:
    if path.startswith("/v1/messages"):
        return ErrorShape(anthropic_errors.error_body, anthropic_errors.error_event)
    if path.startswith(_OLLAMA_PATHS):
        return ErrorShape(replies.error_body, replies.error_line)
    return ErrorShape(openai_errors.error_body, openai_errors.error_event)
