"""Sending a stream, which is never silent for long."""

import asyncio
import time

from starlette.types import Send

from sayso.dialects.route import Stream


class Streaming:
    def __init__(self, stream: Stream, send: Send) -> None:
        self._stream = stream
        self._send = send
        self._turn = asyncio.Lock()  # frames can be numbered, so they go out in the order made
        self._sent_at = time.monotonic()

    async def send_frames(self, ping_seconds: float) -> None:
        pinging = asyncio.create_task(self._ping(ping_seconds))
        try:
            async for frame in self._stream.frames:
                if frame:
                    await self._write(frame)
        finally:
            pinging.cancel()

    async def _ping(self, seconds: float) -> None:
        while seconds > 0:
            if (wait := self._sent_at + seconds - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            elif self._turn.locked():
                await asyncio.sleep(seconds)
            else:
                await self._write(self._stream.keep_alive())

    async def _write(self, frame: bytes) -> None:
        async with self._turn:
            await self._send({"type": "http.response.body", "body": frame, "more_body": True})
            self._sent_at = time.monotonic()
