"""POST /api/pull"""

import hashlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import aclosing

from pydantic import Field

from sayso.dialects.ollama.models import AboutModel
from sayso.dialects.ollama.replies import MEDIA_TYPE, error_line, line
from sayso.dialects.route import Call, Framing, Json, Stream, warnings_as_json
from sayso.errors import ModelError, RequestError
from sayso.weights.locate import HubId

_log = logging.getLogger("sayso")

_LINE_SECONDS = 0.25
_FIRST_STEP: Json = {"status": "pulling manifest"}


class PullBody(AboutModel):
    unsupported = {"insecure": (False,), "username": ("",), "password": ("",)}

    model: str = Field(max_length=512)
    """A listed model, or a hub id to download."""
    stream: bool = True
    """Send the progress, a line at a time."""


class Puller:
    def __init__(self) -> None:
        # Downloads take turns, so a second one of the same model finds it in the cache.
        self._downloads = ThreadPoolExecutor(1, "sayso-download")

    async def pull(self, call: Call, body: PullBody) -> Json | Stream:
        """Download a model from the Hugging Face hub, if the operator allows that."""
        await call.catalog.listing()
        hub_id = HubId.read(body.model.strip())
        if not (hub_id and call.catalog.may_download(hub_id)):
            hub_id = None
            if not call.catalog.named(body.model):
                raise _refusal(body.model, call.catalog.settings.downloads)
        success = {"status": "success"} | warnings_as_json(body.unknown_fields())
        latest: Json = _FIRST_STEP

        async def lines() -> AsyncIterator[bytes]:
            nonlocal latest
            yield line(latest)
            if hub_id:
                async with aclosing(self._download(call, hub_id)) as steps:
                    async for latest in steps:
                        yield line(latest)
            yield line(success)

        if body.stream:
            return Stream(lines(), Framing(error_line, MEDIA_TYPE, keep_alive=lambda: line(latest)))
        async for _ in lines():
            pass
        return success

    async def _download(self, call: Call, hub_id: HubId) -> AsyncGenerator[Json, None]:
        """It ends when its client leaves."""
        # Clients draw a bar for each digest. Ours has one, for all of the files.
        digest = hashlib.sha256(str(hub_id).encode()).hexdigest()
        step = sent = _FIRST_STEP
        is_wanted = True

        def follow(completed: int, total: int) -> None:
            nonlocal step
            if not is_wanted:
                raise CancelledError
            counts = {"total": max(total, completed), "completed": completed}
            step = {"status": f"pulling {digest[:12]}", "digest": f"sha256:{digest}", **counts}

        def download() -> None:
            from sayso.weights.hub import fetch  # the hub's client loads slowly

            fetch(*hub_id, follow, with_projector=True)

        future, is_done = self._downloads.submit(download), False
        try:
            while not is_done:
                is_done = await call.wait(future, _LINE_SECONDS)
                if step is not sent:
                    yield (sent := step)
            future.result()
        except ModelError as error:
            raise RequestError(str(error), "model", code="pull_failed", status=500) from None
        finally:
            is_wanted = False
            future.cancel()
        await call.catalog.listing()
        if listed := call.catalog.named(str(hub_id)):
            _log.info("Pulled %s.", listed.name, extra={"facts": {"model": listed.name}})


def _refusal(name: str, allowed: tuple[str, ...]) -> RequestError:
    if not allowed:
        cause = "this server downloads nothing: its operator can start it with --allow-download"
    elif HubId.read(name.strip()):
        cause = f"--allow-download has only {', '.join(allowed)}"
    else:
        cause = "sayso pulls from the Hugging Face hub, whose ids look like owner/name:Q4_K_M"
    message = f"{name[:200]!r} is not listed, and {cause}."
    return RequestError(message, "model", code="download_not_allowed", status=403)
