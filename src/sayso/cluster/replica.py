"""One whole server, which gets its requests from an ingress instead of from a socket."""

import asyncio
import logging
from collections.abc import AsyncIterator

from ray import serve
from starlette.types import Message, Scope

from sayso.cluster.placement import Placement
from sayso.cluster.settings import ClusterSettings
from sayso.loading.catalog import open_catalog
from sayso.server.app import create_app
from sayso.server.logs import start_logging

_log = logging.getLogger("sayso")

# Ray spends about as much on passing one message as a small model does on a token.
_GATHERING_SECONDS = 0.1


class Replica:
    def __init__(self, settings: ClusterSettings) -> None:
        start_logging("text")
        self._id = serve.get_replica_context().replica_id.unique_id
        self._catalog = open_catalog([settings.model], [settings.names], settings.for_loading())
        self._app = create_app(self._catalog, settings.for_server(self._id))
        _log.info("Replica %s of %s is ready.", self._id, self._catalog.models[0].name)

    def check_health(self) -> None:
        """Serve replaces a replica in which this raises."""
        if failure := self._catalog.pool.failure():
            raise failure

    async def exchange(
        self, placement: Placement, scope: Scope, body: bytes
    ) -> AsyncIterator[Message]:
        """The start of the response, and then parts of its body. `placement` is for the router."""
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        outgoing: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        serving = asyncio.create_task(self._app(scope, incoming.get, outgoing.put))
        serving.add_done_callback(lambda _: outgoing.put_nowait({}))
        try:
            if start := await outgoing.get():
                start["headers"].append((b"x-sayso-replica", self._id.encode()))
                yield start
            while first := await outgoing.get():
                rest = [outgoing.get_nowait() for _ in range(outgoing.qsize())]
                yield {"body": b"".join(message.get("body", b"") for message in (first, *rest))}
                if {} in rest:
                    break
                await asyncio.wait([serving], timeout=_GATHERING_SECONDS)
            await serving
        finally:
            # If Serve has cancelled us, the server must hear that its client has left.
            incoming.put_nowait({"type": "http.disconnect"})
