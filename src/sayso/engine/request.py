"""What the engine is asked to generate, whichever dialect asked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sayso.engine.adapters import Mix
from sayso.images.image import Image
from sayso.models.pooling import Pooling
from sayso.sampling.candidates import Stage
from sayso.sampling.grammar import Grammar
from sayso.text.reply_parser import ReplyParser


class Notice(NamedTuple):
    """A warning in a reply's report."""

    code: str
    message: str


class Tile(NamedTuple):
    """A part of an image that is encoded by itself. Its rows lie in a prompt line by line."""

    start: int
    height: int
    width: int

    @property
    def end(self) -> int:
        return self.start + self.height * self.width


class PlacedImage(NamedTuple):
    image: Image
    start: int  # with the tokens that the model expects around it
    end: int
    tiles: tuple[Tile, ...]

    def moved(self, by: int) -> "PlacedImage":
        tiles = tuple(tile._replace(start=tile.start + by) for tile in self.tiles)
        return PlacedImage(self.image, self.start + by, self.end + by, tiles)


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    tokens: tuple[int, ...]
    images: tuple[PlacedImage, ...] = ()
    healed: str = ""  # the text of a last token that was taken off; the reply must begin with it
    trimmed: int = 0  # tokens dropped to fit the context
    warnings: tuple[Notice, ...] = ()
    # In a chat: the index and the role of the message that has the token at a position, if any.
    message_at: Callable[[int], tuple[int, str] | None] | None = field(default=None, compare=False)
    pooled_from: int = 0  # earlier tokens are left out of an embedding
    second_segment: int = 0  # where a pair's second text begins, for a model that marks it

    @property
    def length(self) -> int:
        """As the client would count it."""
        return len(self.tokens) + bool(self.healed)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sections:
    """How a chat's reply is divided. Stop strings then apply to its content alone."""

    new_parser: Callable[[], ReplyParser]
    reasoning_budget: int | None = None  # tokens
    reasoning_close: tuple[int, ...] = ()  # what is written when the budget is spent


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    prompts: tuple[Prompt, ...]
    n: int = 1  # choices for each prompt
    seed: int | None = None

    stages: tuple[Stage, ...] = ()
    bias: Mapping[int, float] = field(default_factory=dict)  # minus infinity bans a token
    grammar: Grammar | None = None
    banned_phrases: tuple[str, ...] = ()

    context_size: int | None = None  # if it is less than the model's
    max_tokens: int | None = None  # None: until the context is full
    min_tokens: int = 0
    stops: tuple[str, ...] = ()
    stop_tokens: frozenset[int] = frozenset()
    ignore_end: bool = False
    keep_stop: bool = False
    shown_controls: frozenset[int] = frozenset()  # control tokens that appear in the text
    sections: Sections | None = None

    # How many alternatives to score beside each token, or None for no scores at all.
    logprobs: int | None = None
    prompt_logprobs: int | None = None

    pooling: Pooling | None = None  # embed the prompts in this way, instead of continuing them

    adapters: Mix = ()
    salt: str = ""  # prefixes are only shared between requests with the same one
    cache_prompt: bool = True  # False: nothing is reused, and nothing is kept
    warnings: tuple[Notice, ...] = ()
    prompt_param: str = "prompt"  # the field to blame for a prompt
