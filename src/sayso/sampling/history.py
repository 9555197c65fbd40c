"""What a sampler knows about the choice that it is extending."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

State = tuple[float, ...]


class History:
    def __init__(self, prompt: Sequence[int], seed: int, choice: int, vocabulary_size: int) -> None:
        self.vocabulary_size = vocabulary_size
        self.prompt_length = self.length = len(prompt)
        self._tokens = np.array(prompt, np.int32)
        self._key = f"{seed}/{choice}"
        self._retries = 0
        self._states: list[tuple[int, State]] = []  # each with the position of the draw behind it

    @property
    def tokens(self) -> NDArray[np.int32]:
        return self._tokens[: self.length]

    @property
    def generated(self) -> NDArray[np.int32]:
        return self._tokens[self.prompt_length : self.length]

    def last(self, count: int) -> NDArray[np.int32]:
        return self._tokens[max(0, self.length - count) : self.length]

    def append(self, token: int) -> None:
        if self.length == len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * self.length + 64)
        self._tokens[self.length] = token
        self.length += 1

    def go_back(self, length: int) -> None:
        """The draws from here on are new ones, since the old are known to lead astray."""
        self.length = length
        self._retries += 1
        while self._states and self._states[-1][0] >= length:
            self._states.pop()

    def recall(self, first: State) -> State:
        """What the sampler that draws remembered last."""
        return self._states[-1][1] if self._states else first

    def remember(self, state: State) -> None:
        self._states.append((self.length, state))

    def uniform(self, purpose: str) -> float:
        """A number in [0, 1) that depends on where it is drawn, never on earlier draws."""
        counter = f"{self._key}/{self.length - self.prompt_length}/{purpose}/{self._retries}"
        digest = hashlib.blake2b(counter.encode(), digest_size=8).digest()
        return (int.from_bytes(digest) >> 11) / 2**53
