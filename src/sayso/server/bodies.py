"""Reading a request's JSON, whatever content type it claims."""

import asyncio
import codecs
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request

import sayso.limits as limits
from sayso.errors import RequestError

_PIECE_BYTES = 1 << 20  # looked at in one call, which other threads must wait for


async def receive_body(
    request: Request, reserve: Callable[[int], None] = lambda size: None
) -> bytearray:
    """`reserve` is told the size of each piece, and may refuse it."""
    too_large = RequestError(
        f"The body is larger than the limit of {limits.BODY_BYTES} bytes.", status=413
    )
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    data, clock = bytearray(), asyncio.get_running_loop().time
    deadline = clock() + limits.SENDING_SECONDS
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            async for chunk in request.stream():
                data += chunk
                if len(data) > limits.BODY_BYTES:
                    raise too_large
                reserve(len(chunk))
                deadline += len(chunk) / limits.SLOWEST_BYTES_PER_SECOND
                timeout.reschedule(min(deadline, clock() + limits.SENDING_SECONDS))
    except TimeoutError:
        raise RequestError(
            f"After {len(data)} bytes, the body paused for {limits.SENDING_SECONDS} seconds or "
            f"fell behind {limits.SLOWEST_BYTES_PER_SECOND} bytes a second.",
            code="body_timeout",
            status=408,
        ) from None
    return data


def parse_body(data: bytes | bytearray, may_be_empty: bool = False) -> Any:
    if not (text := data.removeprefix(codecs.BOM_UTF8).strip()) and not may_be_empty:
        raise RequestError("The body is empty: send a JSON object.", code="empty_body")
    if len(text) > limits.JSON_CONTAINERS:
        _check_counts(text)
    try:
        return from_json(text or b"{}", allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            message = f"The body's JSON nests deeper than the limit of {limits.JSON_DEPTH} levels."
            raise RequestError(message) from None
        raise RequestError(f"The body is not valid JSON in UTF-8: {error}.") from None


def _check_counts(text: bytes | bytearray) -> None:
    """Two bytes of JSON can become an object of sixty, and parsing stops every other thread."""
    values = containers = quotes = 0
    escape = b""
    for start in range(0, len(text), _PIECE_BYTES):
        piece = (escape + text[start : start + _PIECE_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" * piece.endswith(b"\\")
        parts = piece.replace(b'\\"', b"").split(b'"')
        outside = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        containers += outside.count(b"[") + outside.count(b"{")
        values += outside.count(b",") + outside.count(b":")
        if containers > limits.JSON_CONTAINERS or values > limits.JSON_VALUES:
            raise RequestError(
                f"The body's JSON has more than the limit of {limits.JSON_VALUES} keys and values, "
                f"or of {limits.JSON_CONTAINERS} lists and objects.",
                code="too_many_values",
                status=413,
            )
