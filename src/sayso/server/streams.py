"""Sending a stream, which is never silent for long."""

import asyncio
import time
from collections.abc import AsyncIterator

from starlette.types import Send

from sayso.dialects.route import Framing


class Streaming:
    def __init__(self, framing: Framing, send: Send) -> None:
        self.framing = framing
        self._send = send
        self._turn = asyncio.Lock()  # frames can be numbered, so they go out in the order made
        self._sent_at = time.monotonic()

    async def send_frames(self, frames: AsyncIterator[bytes], ping_seconds: float) -> None:
        pinging = asyncio.create_task(self._ping(ping_seconds))
        try:
            async for frame in frames:
                if frame:
                    await self.write(frame)
        finally:
            pinging.cancel()

    async def _ping(self, seconds: float) -> None:
        while seconds > 0:
            if (wait := self._sent_at + seconds - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            elif self._turn.locked():
                await asyncio.sleep(seconds)
            else:
                await self.write(self.framing.keep_alive())

    async def write(self, frame: bytes) -> None:
        async with self._turn:
            await self._send({"type": "http.response.body", "body": frame, "more_body": True})
            self._sent_at = time.monotonic()
