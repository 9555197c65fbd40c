"""A model's tokens: how text becomes them, and which bytes each one stands for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sayso.errors import RequestError
from sayso.text.lexicon import SHIELD, Lexicon

# Files often name one end token, where the model has one for turns and another for documents.
_ENDS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"),
    *("<|endoftext|>", "<|end_of_text|>", "<turn|>", "<|tool_response>", "<|observation|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|eot|>", "<|END_OF_TURN_TOKEN|>"),
    *("<|assistant_end|>", "<|tools_suffix|>", "<|end_of_msg|>", "<|content_model_end_sampling|>"),
)
# Where one of these ends a reply, <|end|> only closes each of the reply's messages.
_ENDS_OF_CHANNELS = ("<|return|>", "<|calls|>")
# These close a message, or in templates that close none open the next, without ending a reply.
_BETWEEN_MESSAGES = (
    *("<|end|>", "<|eom|>", "<|end_message|>", "<|user_end|>", "<|message_sep|>", "<|role_end|>"),
    *("[/INST]", "[/TOOL_RESULTS]", "[/SYSTEM_PROMPT]", "<tool_response|>"),
    *("<|user|>", "<|assistant|>", "<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁end｜>"),
    *("<|begin_user|>", "<|begin_assistant|>", "<SPECIAL_11>", "</user>", "</assistant>"),
    *("<｜hy_User:opensource｜>", "<｜hy_Assistant:opensource｜>", "<sep>"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Conventions:
    """How a model uses its tokens."""

    named: Mapping[str, int] = field(default_factory=dict)  # "bos", "eos", "pad", "unk", ...
    ends: Collection[int] = ()
    prefix: Sequence[int] = ()  # added around a text prompt
    suffix: Sequence[int] = ()
    between: Sequence[int] = ()  # the two texts of a pair, which then has the prefix and suffix
    has_segments: bool = False  # whether the second text's tokens are of another type
    prefixes_chats: bool = True  # the prefix goes before a chat too, if its template writes none
    templates: Mapping[str, str] = field(default_factory=dict)  # chat templates by name
    chat_stops: tuple[str, ...] = ()  # what ends a turn, if no token does


class Vocabulary:
    def __init__(self, lexicon: Lexicon, conventions: Conventions) -> None:
        self._lexicon = lexicon
        self.conventions = conventions
        self.pieces, self.added, self.controls = lexicon.pieces, lexicon.added, lexicon.controls
        usual_ends = {self.added[spelling] for spelling in _ENDS if spelling in self.added}
        self.ends = frozenset(conventions.ends) | (usual_ends & self.controls)
        if any(spelling in self.added for spelling in _ENDS_OF_CHANNELS):
            self.ends -= {self.added.get("<|end|>")}
        self._control_spellings: dict[str, list[str]] = defaultdict(list)
        for spelling, id in self.added.items():
            if id in self.controls and len(spelling) > 1:
                self._control_spellings[spelling[:2]].append(spelling)
        self._adds_space = self.join(self.encode("a", wrap=False)) == b" a"

    def encode(self, text: str, *, wrap: bool = True, controls: bool = True) -> list[int]:
        """`wrap` adds BOS, or whatever else the model expects around a text, unless it is there."""
        try:
            ids = self._lexicon.encode(text, controls)
        except (UnicodeError, TypeError) as error:
            raise RequestError("The text is not valid Unicode: it has a lone surrogate.") from error
        if not wrap:
            return ids
        prefix, suffix = list(self.conventions.prefix), list(self.conventions.suffix)
        return [*(prefix if ids[: len(prefix)] != prefix else ()), *ids, *suffix]

    def encode_fragment(self, text: str) -> list[int]:
        """Tokens that spell exactly this text, as they would in the middle of a longer one."""
        # A first character that merges with nothing takes the space that some tokenizers add.
        ids = self.encode(f"\x02{text}" if self._adds_space else text, wrap=False, controls=False)
        if self._adds_space:
            ids = ids[len(self.encode("\x02", wrap=False)) :]
        if self.join(ids) == text.encode():
            return ids
        # The tokenizer normalized or dropped something.
        return [self._byte_tokens[byte] for byte in text.encode() if byte in self._byte_tokens]

    def shield(self, text: str) -> str:
        """Mark the control tokens' spellings in a text, so that `encode` leaves them plain."""
        for start, spellings in self._control_spellings.items():
            if start in text:
                for spelling in spellings:
                    text = text.replace(spelling, spelling[0] + SHIELD + spelling[1:])
        return text

    @staticmethod
    def unshield(text: str) -> str:
        return text.replace(SHIELD, "")

    def piece(self, token: int) -> bytes:
        # Some models have spare rows beyond their vocabulary, which stand for no text.
        return self.pieces[token] if token < len(self.pieces) else b""

    def join(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.piece, tokens))

    def spell(self, tokens: Sequence[int]) -> list[bytes]:
        """Each token's part of a whole text, without the space that some tokenizers put first."""
        pieces = [self.piece(token) for token in tokens]
        first = next((i for i, token in enumerate(tokens) if token not in self.controls), None)
        if self._adds_space and first is not None:
            pieces[first] = pieces[first].removeprefix(b" ")
        return pieces

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(self.spell(tokens)).decode(errors="replace")

    @cached_property
    def named_spellings(self) -> dict[str, str]:
        """The variables that chat templates and tokenizer settings use, such as `bos_token`."""
        return {
            f"{role}_token": self.piece(token).decode(errors="replace")
            for role, token in self.conventions.named.items()
        }

    @cached_property
    def _byte_tokens(self) -> dict[int, int]:
        return {piece[0]: id for id, piece in enumerate(self.pieces) if len(piece) == 1}

    def message_ends(self) -> frozenset[int]:
        """Tokens after which a conversation is likely to go more than one way."""
        ends = self.ends | {self.added[text] for text in _BETWEEN_MESSAGES if text in self.added}
        if not any(stop.startswith("\n\n") for stop in self.conventions.chat_stops):
            return ends
        return ends | {id for id, piece in enumerate(self.pieces) if piece.endswith(b"\n\n")}
