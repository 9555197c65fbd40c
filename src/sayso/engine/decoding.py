"""Turning a step's logits into scores and tokens, with one kernel call for the whole batch."""

import logging
from collections.abc import Iterable
from types import TracebackType

from sayso._kernels import Processor
from sayso.engine.choice import Choice
from sayso.engine.job import Job
from sayso.errors import EngineError, SaysoError, without_message
from sayso.runtimes.protocol import Rows
from sayso.text.transcript import Score

_log = logging.getLogger("sayso.engine")


class Isolated:
    """A fault inside this block ends one request, and no other."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, SaysoError):
            self._job.fail(error)
        elif error is not None:  # not just Exception: a panic in a Rust library is not one
            _log.error("A request failed", exc_info=without_message(error))
            self._job.fail(EngineError(f"The request failed inside the engine: {error!r}."))
        return True


def score_prompt(processor: Processor, choice: Choice, rows: Rows, first: int) -> None:
    """`rows` are the logits at the prompt's positions from `first` on."""
    following = choice.tokens[first + 1 : first + 1 + len(rows)]
    alternatives = choice.request.prompt_logprobs or 0
    scored = [(row, token, alternatives) for row, token in zip(rows, following, strict=True)]
    choice.add_prompt_scores(first, [Score(*score) for score in processor.score(scored)])


def sample(processor: Processor, pending: Iterable[tuple[Choice, Rows]]) -> None:
    """Each choice has a row for its last token and one for each drafted token.

    Every position is sampled as usual. A row is used only if the draft led up to it correctly.
    """
    offset = 0
    while pending:
        prepared = []
        for choice, rows in pending:
            with Isolated(choice.job):
                if not choice.job.outcome.done() and (cut := choice.prepare(rows[offset])):
                    prepared.append((choice, rows, cut))

        chosen, to_score = [], []
        survivors = processor.narrow([cut for _, _, cut in prepared])
        for (choice, rows, cut), ids in zip(prepared, survivors, strict=True):
            with Isolated(choice.job):
                token = choice.rules.sampler.choose(cut, ids, choice.history)
                chosen.append((choice, rows, token))
                if choice.request.logprobs is not None:
                    to_score.append((rows[offset], token, choice.request.logprobs))

        scores = iter(processor.score(to_score) if to_score else ())
        pending = []
        for choice, rows, token in chosen:
            score = None if choice.request.logprobs is None else Score(*next(scores))
            if choice.job.outcome.done():
                continue
            with Isolated(choice.job):
                choice.accept(token, score)
                if not choice.stop and choice.draft[offset : offset + 1] == [token]:
                    choice.job.accepted += 1
                    pending.append((choice, rows))
        offset += 1
