"""Following a chat's reply through its reasoning, content and calls, one token at a time."""

from sayso.engine.request import Request, Sections
from sayso.text.reply_parser import Section
from sayso.text.transcript import utf8_decoder
from sayso.text.vocabulary import Vocabulary


class SectionWatch:
    """Its state follows from the accepted tokens alone, so drafts cannot change a result."""

    def __init__(self, sections: Sections, vocabulary: Vocabulary) -> None:
        self._sections = sections
        close = sections.reasoning_close
        self._close_starts = [vocabulary.join(close[:count]) for count in range(len(close))]
        self._restart()

    @classmethod
    def if_needed(cls, request: Request, vocabulary: Vocabulary) -> "SectionWatch | None":
        sections = request.sections
        if sections is None or (not request.stops and sections.reasoning_budget is None):
            return None
        return cls(sections, vocabulary)

    @property
    def current(self) -> Section:
        return self._parser.section

    def add(self, piece: bytes) -> int | None:
        """If the content is found to have begun, how many bytes of it there are."""
        before = self.current
        self._reasoned += before == "reasoning"
        self._pieces.append(piece)
        self._parser.feed(self._decoder.decode(piece))
        if before == "content" or self.current != "content":
            return None
        text = utf8_decoder().decode(b"".join(self._pieces))
        return len(text[self._parser.section_start :].encode()) + len(self._unfinished_character)

    def closing_token(self) -> int | None:
        """The token that must come next, if the reasoning has spent its budget."""
        budget = self._sections.reasoning_budget
        if budget is None or self._reasoned < budget or self.current != "reasoning":
            return None
        if self._unfinished_character:
            return None
        recent = b"".join(self._pieces[-len(self._close_starts[-1]) - 1 :])
        written = max(at for at, start in enumerate(self._close_starts) if recent.endswith(start))
        return self._sections.reasoning_close[written]

    def rewind(self, count: int) -> None:
        kept = self._pieces[: len(self._pieces) - count]
        self._restart()
        for piece in kept:
            self.add(piece)

    @property
    def _unfinished_character(self) -> bytes:
        return self._decoder.getstate()[0]

    def _restart(self) -> None:
        self._parser = self._sections.new_parser()
        self._decoder = utf8_decoder()
        self._pieces: list[bytes] = []
        self._reasoned = 0
