"""Trying whole texts on a grammar, with no model."""

from sayso.sampling.constraint import Compiler


class Judge:
    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.compiler = Compiler(vocabulary, len(vocabulary.pieces))
        self._controls = [vocabulary.piece(id) for id in vocabulary.controls]
        self._ids = {piece: id for id, piece in enumerate(vocabulary.pieces)}

    def accepts(self, grammar, text):
        """Spells the text with the longest tokens that each mask allows, and then tries to end."""
        constraint = self.compiler.compile(grammar).copy()
        rest = text.encode()
        while rest and not constraint.is_complete:
            mask = constraint.allowed()
            # A token must not run into the spelling of a control token.
            longest = min(
                [32, *(at for control in self._controls if (at := rest.find(control)) > 0)]
            )
            starts = [self._ids.get(rest[:size]) for size in range(longest, 0, -1)]
            token = next((id for id in starts if id is not None and _has(mask, id)), None)
            if token is None:
                return False
            constraint.advance(token)
            rest = rest[len(self.vocabulary.piece(token)) :]
        return not rest and _has(constraint.allowed(), min(self.vocabulary.ends))


def _has(mask, token):
    return bool(mask[token // 8] >> token % 8 & 1)
