"""What a request produces. A reply that is not streamed is these events, collected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.engine.report import Report, Stop
from sayso.text.transcript import Score, Token


@dataclass(slots=True)
class Event:
    """The next part of one choice, whose index is its prompt's number x n + its sample's number."""

    index: int
    text: str
    tokens: Sequence[Token]
    # On a choice's first event, if asked for: one score for each prompt token after the first.
    prompt_scores: Sequence[Score] | None = None
    stop: Stop | None = None  # on a choice's last event
    embedding: np.ndarray | None = None
    report: Report | None = None  # on the request's last event
