"""Staying on a controller's list of workers."""

import asyncio
import logging

import httpx2

from sayso.dialects.fastchat.worker import status_of_worker
from sayso.loading.catalog import Catalog

_log = logging.getLogger("sayso.fastchat")

BEAT_SECONDS = 45.0  # the controller drops a worker after 90
RETRY_SECONDS = 5.0


async def stay_registered(catalog: Catalog, controller: str, own_address: str) -> None:
    """Runs until it is cancelled. The controller may start later, and may restart."""
    worker = {"worker_name": own_address}
    is_known, has_complained = False, False
    async with httpx2.AsyncClient(base_url=controller, timeout=5, trust_env=False) as http:
        while True:
            status = status_of_worker(catalog)
            try:
                if is_known:
                    beat = worker | {"queue_length": status["queue_length"]}
                    reply = await http.post("/receive_heart_beat", json=beat)
                    is_known = reply.raise_for_status().json()["exist"]
                if not is_known:
                    entry = worker | {"check_heart_beat": True, "worker_status": status}
                    (await http.post("/register_worker", json=entry)).raise_for_status()
                    _log.info("Registered with %s as %s", controller, own_address)
                is_known, has_complained = True, False
            except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
                if not has_complained:
                    _log.warning("The controller %s fails (%r); retrying", controller, error)
                is_known, has_complained = False, True
            await asyncio.sleep(BEAT_SECONDS if is_known else RETRY_SECONDS)
