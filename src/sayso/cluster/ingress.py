"""Reads a request's body, so that it can be routed by what it says, and relays the response."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ray.exceptions import RayError
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sayso.cluster.placement import Placement, place
from sayso.dialects.ollama.replies import MEDIA_TYPE
from sayso.dialects.strays import error_shape
from sayso.errors import RequestError
from sayso.server.bodies import parse_body, receive_body
from sayso.server.replies import refusal

# An answer from any one replica would pass for the whole cluster's.
_ABOUT_ONE_REPLICA = {
    **dict.fromkeys(
        ("/metrics", "/slots"), "describes one server. For a cluster, use Ray Serve's metrics"
    ),
    **dict.fromkeys(("/models/load", "/models/unload"), "would reach only one of the replicas"),
}
_FORWARDED = ("type", "method", "scheme", "path", "query_string", "headers", "client", "server")
_FRAMED = (b"text/event-stream", MEDIA_TYPE.encode())
_LOST = RequestError(
    "The replica that had this request has stopped: try again.", code="replica_lost", status=503
)


class Ingress:
    def __init__(self, replicas: DeploymentHandle) -> None:
        self._exchange = replicas.options(stream=True).exchange

    async def __call__(self, request: Request) -> Response:
        scope = {key: request.scope.get(key) for key in _FORWARDED}
        shape = error_shape(request.scope["path"])
        try:
            if (path := request.scope["path"].rstrip("/")) in _ABOUT_ONE_REPLICA:
                message = f"{path} {_ABOUT_ONE_REPLICA[path]}."
                raise RequestError(message, code="not_in_a_cluster")
            body = bytes(await receive_body(request))
            address = request.client.host if request.client else ""
            placement = await asyncio.to_thread(_place, path, body, address)
            messages = self._exchange.remote(placement, scope, body)
            start = await anext(messages)
        except RequestError as error:
            return refusal(error, shape.body)
        except RayError:
            return refusal(_LOST, shape.body)
        # Serve cancels us on a disconnect. With this version, Starlette does not listen as well.
        request.scope["asgi"] = {"spec_version": "2.4"}
        has_frames = dict(start["headers"]).get(b"content-type") in _FRAMED
        last = shape.frame(_LOST) if has_frames else None
        response = StreamingResponse(_relay(messages, last), start["status"])
        response.raw_headers = start["headers"]
        return response


def _place(path: str, body: bytes, address: str) -> Placement:
    values = None
    with contextlib.suppress(RequestError):  # the replica explains it, in the dialect's shape
        values = parse_body(body)
    return place(path, values, address)


async def _relay(messages: Any, if_lost: bytes | None) -> AsyncIterator[bytes]:
    try:
        async for message in messages:
            yield message["body"]
    except RayError:
        if not if_lost:
            raise  # which breaks the connection
        yield if_lost
    finally:
        messages.cancel()
