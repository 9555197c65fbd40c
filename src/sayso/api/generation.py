"""What to generate, whichever dialect asked. Nothing past this point knows a wire field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sayso.engine.request import Notice, Prompt
from sayso.prompts.conversation import Conversation
from sayso.prompts.fitting import Fit
from sayso.sampling.candidates import Stage
from sayso.sampling.grammar import Grammar


@dataclass(frozen=True, slots=True, kw_only=True)
class Infill:
    """Asks for the text between a prefix and a suffix."""

    prefix: str
    suffix: str
    files: Sequence[tuple[str, str]] = ()  # the names and texts of others, as context
    ends_with_gap: bool = True  # at the tokens with which the model says that it is filled
    param: str = "suffix"  # the field to blame


# A text, token ids, a gap to fill, or a prompt that the dialect has laid out and fitted itself.
Text = str | Sequence[int] | Infill | Prompt


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    seed: int | None = None
    stages: tuple[Stage, ...] = ()
    bias: Mapping[int, float] = field(default_factory=dict)  # minus infinity bans a token
    banned_phrases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    context_size: int | None = None  # if it is less than the model's
    max_tokens: int | None = None  # None: until the context is full
    min_tokens: int = 0
    stops: tuple[str, ...] = ()
    stop_tokens: frozenset[int] = frozenset()
    ignore_end: bool = False
    keep_stop: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Generation:
    prompt: Conversation | tuple[Text, ...]
    prompt_param: str = "prompt"  # the field to blame for it
    add_special_tokens: bool = False
    heal: bool = False
    fit: Fit | None = None  # None: a prompt that is too long is refused

    n: int = 1  # choices for each prompt
    sampling: Sampling = Sampling()
    limits: Limits = Limits()
    constraint: Grammar | None = None

    show_controls: bool = False  # whether control tokens appear in the text
    # How many alternatives to score beside each token, or None for no scores at all.
    logprobs: int | None = None
    prompt_logprobs: int | None = None

    adapters: Mapping[int, float] = field(default_factory=dict)  # scales. Empty: the model's own
    salt: str = ""  # prefixes are only shared between requests with the same one
    cache_prompt: bool = True  # False: nothing is reused, and nothing is kept
    warnings: tuple[Notice, ...] = ()
