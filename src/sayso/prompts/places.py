"""Which message of a chat a token of its prompt belongs to.

Few requests need to know, so nothing is rendered for it: the messages' texts are looked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from sayso.prompts.conversation import Messages
from sayso.text.vocabulary import Vocabulary

_TAIL = 48  # bytes by which a text is known if the template has dropped its start, a thought


@dataclass(frozen=True, slots=True)
class Places:
    vocabulary: Vocabulary
    tokens: Sequence[int]
    given: Messages
    shown: Messages  # those of them that fit the context

    def message_at(self, position: int) -> tuple[int, str] | None:
        """None before the first message. What the template adds goes with the message around it."""
        pieces = list(map(self.vocabulary.piece, self.tokens))
        ends = list(accumulate(map(len, pieces)))
        last, last_end, following = -1, 0, len(self.shown)
        for number, start, end in self._spans(b"".join(pieces)):
            if start >= ends[position]:
                following = number
                break
            last, last_end = number, end
        if last < 0:
            return None
        # Messages with no text to look for, such as calls, are counted by the tokens that end them.
        closers = self.vocabulary.message_ends()
        passed = sum(ends[at] > last_end for at in range(position) if self.tokens[at] in closers)
        number = min(last + passed, following, len(self.shown) - 1)
        remaining = enumerate(self.given)
        indices = [next(n for n, other in remaining if other is kept) for kept in self.shown]
        return indices[number], self.shown[number]["role"]

    def _spans(self, text: bytes) -> Iterator[tuple[int, int, int]]:
        """The number, the start and the end of each message's content that can be found."""
        cursor = 0
        for number, message in enumerate(self.shown):
            content = str(message.get("content") or "").strip().encode(errors="replace")
            for sought in (content, content[-_TAIL:]) if content else ():
                if (start := text.find(sought, cursor)) >= 0:
                    yield number, start, (cursor := start + len(sought))
                    break
