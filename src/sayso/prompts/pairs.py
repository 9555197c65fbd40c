"""A query and a document as one prompt, which a reranker scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.engine.request import Prompt
from sayso.errors import ModelError, RequestError
from sayso.prompts.template import ChatTemplate
from sayso.text.vocabulary import Vocabulary

# What Qwen3-Reranker was trained on.
_USUAL_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
QWEN3_TEMPLATE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
# A space before a text, or a new line after it, can be a part of one of its tokens.
_PLACES = re.compile(r"(.*?)( ?)\{query\}(\n*)(.*?)( ?)\{document\}(\n*)(.*)", re.DOTALL)
_ROLES = {"system": "{instruction}", "query": "{query}", "document": "{document}"}


def pair_template(vocabulary: Vocabulary, usual: str | None) -> str:
    """GGUF has one with these placeholders, and sentence-transformers a chat template."""
    templates = vocabulary.conventions.templates
    own = templates.get("rerank", "").replace(_USUAL_INSTRUCTION, "{instruction}")
    if not own and "default" in templates:
        messages = [{"role": role, "content": text} for role, text in _ROLES.items()]
        try:
            chat = ChatTemplate(templates["default"], vocabulary.named_spellings)
            own = chat.render(messages, {})
        except RequestError:  # it is for chats alone
            own = ""
        # One that is for chats may still write any role that it is given.
        own *= bool(re.search(r"""["']document["']""", templates["default"]))
    if _PLACES.fullmatch(own):
        return own
    if not usual:
        raise ModelError("The reranker's chat template does not take a query and then a document.")
    return usual


@dataclass(frozen=True, slots=True)
class PairLayout:
    opening: Sequence[int]
    between: Sequence[int]
    closing: Sequence[int]
    around_query: tuple[str, str] = ("", "")
    around_document: tuple[str, str] = ("", "")
    has_segments: bool = False

    @classmethod
    def of_tokenizer(cls, vocabulary: Vocabulary, before_query: str) -> "PairLayout":
        own = vocabulary.conventions
        return cls(
            own.prefix, own.between, own.suffix, (before_query, ""), has_segments=own.has_segments
        )

    @classmethod
    def of_template(cls, vocabulary: Vocabulary, template: str, instruction: str) -> "PairLayout":
        places = _PLACES.fullmatch(template)
        assert places
        shielded = vocabulary.shield(instruction or _USUAL_INSTRUCTION)
        opening, between, closing = (
            vocabulary.encode(text.replace("{instruction}", shielded), wrap=False)
            for text in places.group(1, 4, 7)
        )
        return cls(opening, between, closing, (places[2], places[3]), (places[5], places[6]))

    @property
    def length(self) -> int:
        """Without the two texts."""
        return len(self.opening) + len(self.between) + len(self.closing)

    def join(
        self, query: Sequence[int], document: Sequence[int], room: int | None, keeps_start: bool
    ) -> Prompt:
        """With `room`, the longer text is cut first, as in transformers."""
        whole = len(query) + len(document)
        if room is not None and whole > (space := room - self.length) >= 2:
            shorter = min(len(query), len(document), space // 2)
            for_query = space - shorter if len(query) > len(document) else shorter
            query = kept(query, for_query, keeps_start)
            document = kept(document, space - for_query, keeps_start)
        first = (*self.opening, *query, *self.between)
        return Prompt(
            tokens=(*first, *document, *self.closing),
            trimmed=whole - len(query) - len(document),
            second_segment=len(first) * self.has_segments,
        )


def kept(tokens: Sequence[int], count: int, keeps_start: bool) -> Sequence[int]:
    return tokens[:count] if keeps_start else tokens[max(0, len(tokens) - count) :]
