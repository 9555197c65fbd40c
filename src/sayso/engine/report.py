"""The account that every reply gives of itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sayso.engine.request import Notice

Cause = Literal[
    "end_token",
    "stop_string",
    "stop_token",
    "max_tokens",
    "context_full",
    "constraint_complete",
    "cancelled",
    "embedded",
]


class Stop(NamedTuple):
    cause: Cause
    match: str | int | None = None  # the stop string or token
    breaks_constraint: bool = False  # a stop cut the text where its grammar does not allow an end

    @property
    def is_natural(self) -> bool:
        """Whether the text is whole, and was not cut off."""
        cut_off = self.cause in ("max_tokens", "context_full", "cancelled")
        return not cut_off and not self.breaks_constraint

    def as_json(self) -> dict[str, Any]:
        return {"cause": self.cause} | ({} if self.match is None else {"match": self.match})


class Progress(NamedTuple):
    """How far a request's prompts have got, in tokens."""

    total: int
    reused: int
    known: int  # reused or processed
    ms: float

    def __str__(self) -> str:
        words = f"{self.known} of {self.total} prompt tokens ({self.known / self.total:.0%})"
        if self.known == self.reused:
            return words
        rate = 1000 * (self.known - self.reused) / self.ms
        return f"{words}, {rate:.0f} a second, about {(self.total - self.known) / rate:.0f} s left"


class Miss(NamedTuple):
    """Where a prompt left a cached one. It has none of the text of either."""

    prompt: int  # among the request's
    token: int  # the first that differs, from 0
    message: int | None  # None in a raw prompt, and before a chat's first message
    role: str | None
    cost: int  # tokens that the cached one has too, and that had to be computed again

    def __str__(self) -> str:
        which = f" of prompt {self.prompt}" * bool(self.prompt)
        where = "" if self.message is None else f", in message {self.message} ({self.role})"
        return (
            f"left a cached prompt at token {self.token}{which}{where}, "
            f"which cost {self.cost} tokens"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    seed: int
    exact: bool
    limit: int
    prompt: int
    reused: int
    restored: int  # of the reused ones, from the disk
    miss: Miss | None  # the costliest
    processed: int  # with the reused ones, fewer than the prompt has if it was cancelled
    trimmed: int
    generated: int
    drafted: int
    accepted: int
    stops: tuple[Stop, ...]
    queue_ms: float
    prompt_ms: float
    generation_ms: float
    warnings: tuple[Notice, ...]
    images: int = 0  # of the prompt's tokens, with those that frame each image
    adapters: Mapping[str, float] = field(default_factory=dict, hash=False)  # scales, by name

    def as_json(self) -> dict[str, Any]:
        context = ("limit", "prompt", "reused", "processed", "trimmed")
        of_images = {"images": self.images} if self.images else {}
        timings = ("queue_ms", "prompt_ms", "generation_ms")
        return {
            "seed": self.seed,
            "exact": self.exact,
            "context": {name: getattr(self, name) for name in context} | of_images,
            "cache": {"restored": self.restored, "miss": self.miss and self.miss._asdict()},
            "stops": [stop.as_json() for stop in self.stops],
            "timings": {name: round(getattr(self, name), 2) for name in timings},
            "speculation": {"drafted": self.drafted, "accepted": self.accepted},
            "warnings": [warning._asdict() for warning in self.warnings],
        } | ({"adapters": dict(self.adapters)} if self.adapters else {})

    def facts(self) -> dict[str, Any]:
        """For a log: without the matches and messages, which can quote the client."""
        return self.as_json() | {
            "generated": self.generated,
            "stops": sorted({stop.cause for stop in self.stops}),
            "warnings": sorted({warning.code for warning in self.warnings}),
        }

    def __str__(self) -> str:
        """The same facts in words, with none of the client's text."""
        causes = sorted({stop.cause.replace("_", " ") for stop in self.stops})
        codes = sorted({warning.code for warning in self.warnings})
        return (
            f"prompt of {self.prompt} tokens in a context of {self.limit} ({self.reused} reused, "
            f"{self.processed} processed, {self.trimmed} trimmed) in {self.prompt_ms:.0f} ms; "
            f"{self.generated} generated in {self.generation_ms:.0f} ms; "
            f"ended by {', '.join(causes)}; seed {self.seed}"
            + (f"; {self.images} of the prompt's tokens are images" if self.images else "")
            + (f"; {self.restored} restored from disk" if self.restored else "")
            + (f"; {self.miss}" if self.miss else "")
            + "".join(f"; adapter {name} at {scale:g}" for name, scale in self.adapters.items())
            + (f"; warnings: {', '.join(codes)}" if codes else "")
        )
