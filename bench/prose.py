"""Natural text that no server has seen, cut from the language reference that Python ships."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from pydoc_data.topics import topics

from bench.errors import BenchError


def reference_words() -> list[str]:
    """The reference's paragraphs, each once, without its code, grammar rules and tables."""
    blocks = (" ".join(block.split()) for text in topics.values() for block in text.split("\n\n"))
    paragraphs = dict.fromkeys(
        block
        for block in blocks
        if len(block) > 150 and block.endswith(".") and not re.search(r">>>|::=|[|=*+-]{3}", block)
    )
    return " ".join(paragraphs).split()


class Prose:
    """Deals out passages that each open with a different word, so no cached prefix can match."""

    def __init__(self, count_tokens: Callable[[str], int]) -> None:
        self.count_tokens = count_tokens
        self._words = reference_words()
        self._openers: set[str] = set()
        self._picked: set[str] = set()

    def passage(self, tokens: int) -> str:
        """The fewest whole words that make at least this many tokens."""
        self._skip_to_new_opener()
        length = bisect_left(range(tokens), tokens, key=lambda n: self.count_tokens(self._head(n)))
        text = self._head(length)
        self._advance(length)
        return text

    def pick(self, options: Sequence[str]) -> str:
        """The first that has not been picked before."""
        for option in options:
            if option not in self._picked:
                self._picked.add(option)
                return option
        raise BenchError("The questions have run out: ask for fewer rounds.")

    def _head(self, words: int) -> str:
        return " ".join(self._words[:words])

    def _advance(self, words: int) -> None:
        self._words = self._words[words:] + self._words[:words]

    def _skip_to_new_opener(self) -> None:
        for index, word in enumerate(self._words):
            if word.isalpha() and word not in self._openers:
                self._openers.add(word)
                self._advance(index)
                return
        raise BenchError("The fresh text has run out: ask for fewer rounds.")
