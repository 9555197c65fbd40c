"""What it cost that a prompt left a cached one early."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sayso.cache.prefixes import Neighbour

_RUN = 8  # tokens in a row that both must have, to count as the same text
_WORTH_SAYING = 16  # a template's own words between two messages are fewer
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def cost_of_leaving(cached: Neighbour, prompt: Sequence[int], reused: int) -> int:
    """The tokens to be computed that the cached one has too, before they part or after.

    New text would have been computed anyway, so another question or another chat costs nothing.
    """
    if not cached.rest or cached.shared >= len(prompt):
        return 0
    cost = cached.shared - reused + _repeated(prompt[cached.shared : -1], cached.rest)
    return cost if cost >= _WORTH_SAYING else 0


def _repeated(tokens: Sequence[int], earlier: Sequence[int]) -> int:
    if min(len(tokens), len(earlier)) < _RUN:
        return 0
    runs, known = _runs(tokens), np.sort(_runs(earlier))
    is_known = known[np.searchsorted(known, runs) % len(known)] == runs
    covered = int(np.count_nonzero(np.convolve(is_known, np.ones(_RUN, np.int8))))
    return min(covered, len(earlier))


def _runs(tokens: Sequence[int]) -> NDArray[np.uint64]:
    """A hash of the run that starts at each token."""
    ids = np.fromiter(map(hash, tokens), np.uint64, len(tokens))  # an image's keys are wider
    hashes = np.zeros(len(ids) - _RUN + 1, np.uint64)
    for offset in range(_RUN):
        hashes = hashes * _MULTIPLIER + ids[offset : offset + len(hashes)]
    return hashes
