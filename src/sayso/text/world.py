"""RWKV's World vocabulary, in which the longest token that fits always comes next."""

import ast
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path

from sayso.errors import ModelError
from sayso.text.lexicon import PlainLexicon
from sayso.text.vocabulary import Conventions, Vocabulary

WORLD_SIZE = 65536

_TEMPLATE = r"""{%- for message in messages -%}
{{ message.role | capitalize }}: {{ message.content | trim | replace('\r\n', '\n') }}{{ '\n\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}Assistant:{{ ' <think>' if enable_thinking }}{% endif -%}"""
# These models have no token for the end of a turn: they begin the next one.
_NEXT_TURNS = ("\n\nUser:", "\n\nSystem:", "\n\nAssistant:")


class _WorldLexicon(PlainLexicon):
    def __init__(self, pieces: Mapping[int, bytes]) -> None:
        self.pieces = [b"<s>", *(pieces.get(id, b"") for id in range(1, max(pieces) + 1))]
        self.added, self.controls = {"<s>": 0}, frozenset({0})
        self._ids = {piece: id for id, piece in enumerate(self.pieces) if id and piece}
        if missing := [byte for byte in range(256) if bytes([byte]) not in self._ids]:
            raise ValueError(f"it has no token for the byte {missing[0]}")
        lengths: dict[bytes, set[int]] = defaultdict(set)
        for piece in self._ids:
            lengths[piece[:2]].add(len(piece))
        self._lengths = {start: sorted(found, reverse=True) for start, found in lengths.items()}

    def encode_plain(self, text: str) -> list[int]:
        data, position, ids = text.encode(), 0, []
        while position < len(data):
            for length in (*self._lengths.get(data[position : position + 2], ()), 1):
                if id := self._ids.get(data[position : position + length]):
                    ids.append(id)
                    position += length
                    break
        return ids


def _vocabulary(pieces: Mapping[int, bytes], templates: Mapping[str, str]) -> Vocabulary:
    # Older GGUF files hold the name of a template instead of its text.
    own = {name: source for name, source in templates.items() if "{" in source}
    conventions = Conventions(
        named={"eos": 0}, ends=[0], templates=own or {"default": _TEMPLATE}, chat_stops=_NEXT_TURNS
    )
    return Vocabulary(_WorldLexicon(pieces), conventions)


def world_from_gguf(
    tokens: Sequence[str], kinds: Sequence[int], templates: Mapping[str, str]
) -> Vocabulary:
    """Ordinary tokens are of kind 1, and are written with Python's escapes."""
    pieces = {
        id: token.encode().decode("unicode_escape").encode("latin-1")
        for id, token in enumerate(tokens)
        if kinds[id] == 1
    }
    return _vocabulary(pieces, templates)


def read_world(path: Path | None = None) -> Vocabulary:
    """RWKV's own text file, or ai00's JSON. With no path, the one in the `rwkv` package."""
    path = path or Path(str(distribution("rwkv").locate_file("rwkv/rwkv_vocab_v20230424.txt")))
    try:
        source = path.read_text("utf-8-sig")
        if source.lstrip().startswith("{"):
            entries = json.loads(source)
        else:  # each line is an id, a Python literal and a length
            lines = [line.strip().partition(" ") for line in source.split("\n") if line.strip()]
            literals = ast.literal_eval(
                f"[{','.join(line[2].rpartition(' ')[0] for line in lines)}]"
            )
            entries = dict(zip((line[0] for line in lines), literals, strict=True))
        pieces = {
            int(id): piece.encode() if isinstance(piece, str) else bytes(list(piece))
            for id, piece in entries.items()
            if int(id) < WORLD_SIZE
        }
        return _vocabulary(pieces, {})
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise ModelError(f"Cannot read {path} as an RWKV World vocabulary: {error}.") from error
