"""Encoding images on a thread of its own, whose work takes turns with the engine's steps."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sayso.engine.job import Job
from sayso.errors import EngineError
from sayso.images.image import BadImage, Image
from sayso.models.vision.encoder import VisionEncoder
from sayso.runtimes.protocol import Rows

KEPT_BYTES = 64 << 20


class ImageWorker:
    """It remembers recent tiles, for an image that returns after other text. Salts share none."""

    def __init__(self, encoder: VisionEncoder) -> None:
        self.encoder = encoder
        self._thread = ThreadPoolExecutor(1, "sayso-images")
        self._lock = threading.Lock()
        self._serving: Job | None = None
        self._kept: OrderedDict[tuple[str, bytes, int], Rows] = OrderedDict()
        self._kept_bytes = 0

    def submit(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # it has been closed, and every request has failed
            self._thread.submit(work)

    def encode(self, job: Job, image: Image, numbers: Sequence[int]) -> list[Rows]:
        """These tiles. Only for work that was submitted."""
        with self._lock:
            if job.outcome.done():
                raise EngineError("The request has ended.")
            self._serving = job
            self._interrupt(False)
        try:
            return self._encode(job, image, numbers)
        except BadImage as error:
            raise error.as_refusal(image.number, job.request.prompt_param) from None
        finally:
            self._serving = None

    def abandon(self, job: Job) -> None:
        """Once it has ended."""
        with self._lock:
            if self._serving is job:
                self._interrupt(True)

    def close(self) -> None:
        """Once every request has ended."""
        with self._lock:
            self._interrupt(True)
        self._thread.shutdown(cancel_futures=True)

    def _interrupt(self, wanted: bool) -> None:
        for stage in self.encoder.stages:
            stage.interrupt(wanted)

    def _encode(self, job: Job, image: Image, numbers: Sequence[int]) -> list[Rows]:
        is_cached, tiles, encoded = job.request.cache_prompt, None, []
        for number in numbers:
            key = job.request.salt, image.digest, number
            if is_cached and key in self._kept:
                self._kept.move_to_end(key)
                encoded.append(self._kept[key])
                continue
            tiles = tiles or self.encoder.tiles_of(image)
            encoded.append(rows := self.encoder.encode(tiles[number]))
            if is_cached:
                self._kept[key] = rows
                self._kept_bytes += rows.nbytes
                while self._kept_bytes > KEPT_BYTES:
                    self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        return encoded
