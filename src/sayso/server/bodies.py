"""Reading a request's JSON, whatever content type it claims."""

import codecs
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request

import sayso.limits as limits
from sayso.errors import RequestError


async def receive_body(request: Request) -> bytearray:
    too_large = RequestError(
        f"The body is larger than the limit of {limits.BODY_BYTES} bytes.", status=413
    )
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limits.BODY_BYTES:
            raise too_large
    return data


def parse_body(data: bytes | bytearray) -> Any:
    """No body at all is an empty object."""
    try:
        return from_json(data.removeprefix(codecs.BOM_UTF8).strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            message = f"The body's JSON nests deeper than the limit of {limits.JSON_DEPTH} levels."
            raise RequestError(message) from None
        raise RequestError(f"The body is not valid JSON in UTF-8: {error}.") from None
