"""What all of a server's requests have in common, and how much of it each may take."""

import logging
from concurrent.futures import ThreadPoolExecutor

import sayso.limits as limits
from sayso.errors import RequestError
from sayso.loading.catalog import Catalog
from sayso.server.connections import connection_limit
from sayso.server.metrics import Metrics
from sayso.server.settings import ServerSettings

_log = logging.getLogger("sayso")

# Enough that a few slow grammars do not hold up other requests' tokenizing.
_PREPARING_THREADS = 32
# Large bodies wait for each other, so that they can take neither every thread nor all the memory.
_LARGE_BYTES, _THREADS_FOR_LARGE = 1 << 20, 2


class Allowance:
    """An amount of which requests take parts, on the event loop."""

    def __init__(self, limit: int, unit: str) -> None:
        self._limit, self._unit = limit, unit
        self._taken = 0

    def take(self, amount: int) -> None:
        if self._taken + amount > self._limit:
            message = f"The queue is at its limit of {self._limit} {self._unit}: try again."
            raise RequestError(message, code="queue_full", status=429)
        self._taken += amount

    def give_back(self, amount: int) -> None:
        self._taken -= amount


class Shared:
    def __init__(self, catalog: Catalog, settings: ServerSettings) -> None:
        self.catalog = catalog
        self.settings = settings
        self.metrics = Metrics(catalog)
        # The other connections are for refusals, and for routes that need no place in the queue.
        places = min(settings.max_requests, connection_limit() * 3 // 4)
        if places < settings.max_requests:
            _log.warning("The limit on open files (ulimit -n) holds the queue to %d.", places)
        self.runs = Allowance(places, "requests")  # being prepared, waiting or running
        self.bodies = Allowance(limits.ALL_BODIES_BYTES, "bytes in large bodies")
        self._usual = ThreadPoolExecutor(_PREPARING_THREADS, "sayso-prepare")
        self._for_large = ThreadPoolExecutor(_THREADS_FOR_LARGE, "sayso-prepare-large")

    def executor(self, body_bytes: int) -> ThreadPoolExecutor:
        return self._for_large if body_bytes > _LARGE_BYTES else self._usual
