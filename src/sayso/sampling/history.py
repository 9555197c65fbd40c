"""What a sampler knows about the choice that it is extending."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class History:
    def __init__(self, prompt: Sequence[int], seed: int, choice: int) -> None:
        self.prompt_length = self.length = len(prompt)
        self._tokens = np.array(prompt, np.int32)
        self._key = f"{seed}/{choice}"

    @property
    def tokens(self) -> NDArray[np.int32]:
        return self._tokens[: self.length]

    @property
    def generated(self) -> NDArray[np.int32]:
        return self._tokens[self.prompt_length : self.length]

    def append(self, token: int) -> None:
        if self.length == len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * self.length + 64)
        self._tokens[self.length] = token
        self.length += 1

    def uniform(self, purpose: str, retry: int = 0) -> float:
        """A number in [0, 1) that depends on where it is drawn, never on earlier draws."""
        counter = f"{self._key}/{self.length - self.prompt_length}/{purpose}/{retry}"
        digest = hashlib.blake2b(counter.encode(), digest_size=8).digest()
        return (int.from_bytes(digest) >> 11) / 2**53
