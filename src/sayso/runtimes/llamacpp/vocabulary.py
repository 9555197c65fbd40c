"""libllama's own tokenizer, for vocabularies that we do not know."""

import re
from collections.abc import Mapping

from sayso.runtimes.llamacpp.library import LlamaModel
from sayso.text.lexicon import PlainLexicon
from sayso.text.vocabulary import Conventions, Vocabulary

# Its regular expressions recurse once for each character of a word, and can overflow the stack.
# No natural text has a run this long, so cutting there changes no ordinary token.
_LONG_RUN = re.compile(r"(?<!\S)\S{1024,}|(?<!\s)\s{1024,}")
_LONGEST = 1024


class _LibraryLexicon(PlainLexicon):
    def __init__(self, model: LlamaModel) -> None:
        self._model = model
        self.pieces = model.pieces()
        self.controls = frozenset(model.tokens_with("CONTROL"))
        added = [*self.controls, *model.tokens_with("USER_DEFINED")]
        self.added = {self.pieces[id].decode(errors="replace"): id for id in added}
        # A character for which it has no token is another way to make it abort.
        self._unspellable = {
            byte: None for byte in range(128) if not any(bytes([byte]) in p for p in self.pieces)
        }

    def encode_plain(self, text: str) -> list[int]:
        text = text.translate(self._unspellable)
        cuts = [at for run in _LONG_RUN.finditer(text) for at in range(*run.span(), _LONGEST)[1:]]
        parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        return [id for part in parts for id in self._model.tokenize(part.encode())]


def library_vocabulary(model: LlamaModel, templates: Mapping[str, str]) -> Vocabulary:
    named = {role: id for role in ("bos", "eos", "pad", "sep") if (id := model.named(role)) >= 0}

    def added(*roles: str) -> list[int]:
        return [named[role] for role in roles if role in named and model.adds(role)][:1]

    conventions = Conventions(
        named=named,
        ends=model.ends(),
        prefix=added("bos"),
        suffix=added("sep", "eos"),
        templates=templates,
    )
    return Vocabulary(_LibraryLexicon(model), conventions)
