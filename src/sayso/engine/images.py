"""A prompt's images on their way into the model. The prompt's choices share them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sayso.cache.prefixes import KEY_BITS
from sayso.engine.image_worker import ImageWorker
from sayso.engine.job import Job
from sayso.engine.request import PlacedImage, Prompt, Tile
from sayso.models.vision.stage import grid_coordinates
from sayso.runtimes.protocol import ImageFeed, Rows

_ROW_BITS = 32  # of a key; the rest is the image's hash


class PromptImages:
    def __init__(
        self,
        job: Job,
        prompt: Prompt,
        worker: ImageWorker,
        tell: Callable[[Exception | None], None],
    ) -> None:
        """`tell` is called on the worker's thread, when the images are done or one has failed."""
        self._job, self._images, self._worker, self._tell = job, prompt.images, worker, tell
        self._tiles = [tile for placed in prompt.images for tile in placed.tiles]
        self._rows: dict[Tile, Rows] = {}
        self._asked: set[Tile] = set()
        self._keys = _keys(prompt)
        self._coordinates = None
        if worker.encoder.has_coordinates:
            self._coordinates = _coordinates(self._tiles, len(prompt.tokens))

    @property
    def is_encoding(self) -> bool:
        return len(self._rows) < len(self._asked)

    def keys(self, tokens: list[int]) -> list[int]:
        """For the prompt and whatever follows it."""
        return self._keys + tokens[len(self._keys) :]

    def need_from(self, position: int) -> None:
        """Tiles that the cache has are never encoded."""
        wanted = []
        for placed in self._images:
            numbers = [
                number
                for number, tile in enumerate(placed.tiles)
                if tile.end > position and tile not in self._asked
            ]
            if numbers:
                self._asked.update(placed.tiles[number] for number in numbers)
                wanted.append((placed, numbers))
        if wanted:
            self._worker.submit(partial(self._encode, wanted))

    def is_in_tile(self, position: int) -> bool:
        return any(tile.start <= position < tile.end for tile in self._tiles)

    def in_whole_tiles(self, start: int, count: int, most: int) -> int:
        """A count of rows near to this one, up to `most`, that does not end inside a tile."""
        for tile in self._tiles:
            if tile.start < start + count < tile.end:
                if tile.start > start:
                    return tile.start - start
                return tile.end - start if tile.end - start <= most else 0
        return count

    def feed(self, start: int, tokens: list[int]) -> ImageFeed:
        end, given, rows = start + len(tokens), list[int](), []
        for tile in self._tiles if start < len(self._keys) else ():
            if (first := max(start, tile.start)) < (last := min(end, tile.end)):
                given += range(first - start, last - start)
                rows.append(self._rows[tile][first - tile.start : last - tile.start])
        keys, coordinates = self._keys[start:end], []
        if self._coordinates is not None:
            coordinates = self._coordinates[start:end].ravel().tolist()
            shift = int(self._coordinates[-1, 0]) + 1 - len(self._keys)
            coordinates += [at + shift for at in range(start + len(keys), end) for _ in range(3)]
        return ImageFeed(keys + tokens[len(keys) :], given, rows, coordinates)

    def _encode(self, wanted: list[tuple[PlacedImage, list[int]]]) -> None:
        """One image, and then to the back of the queue, so that requests take turns."""
        (placed, numbers), *rest = wanted
        try:
            encoded = self._worker.encode(self._job, placed.image, numbers)
        except Exception as error:
            return self._tell(error)
        self._rows.update(zip((placed.tiles[number] for number in numbers), encoded, strict=True))
        return self._worker.submit(partial(self._encode, rest)) if rest else self._tell(None)


def _keys(prompt: Prompt) -> list[int]:
    """Every row has the whole hash, so not even the first rows of two images are alike."""
    keys = list(prompt.tokens)
    for placed in prompt.images:
        content = int.from_bytes(placed.image.digest[: (KEY_BITS - _ROW_BITS) // 8])
        first = (1 << KEY_BITS - 1 | content << _ROW_BITS) - placed.start
        for tile in placed.tiles:
            keys[tile.start : tile.end] = range(first + tile.start, first + tile.end)
    return keys


def _coordinates(tiles: list[Tile], length: int) -> NDArray[np.int64]:
    """Time, line and column. Text goes on after the largest one that an image has used."""
    coordinates = np.repeat(np.arange(length), 3).reshape(length, 3)
    for tile in tiles:
        grid = grid_coordinates(tile.height, tile.width)
        coordinates[tile.start : tile.end] = coordinates[tile.start] + grid
        coordinates[tile.end :] -= tile.height * tile.width - max(tile.height, tile.width)
    return coordinates
