"""SentencePiece's scores as the ranked merges that a byte-pair tokenizer takes."""

from collections.abc import Mapping, Sequence


def merges_by_score(ids: Mapping[str, int], scores: Sequence[float]) -> list[tuple[str, str]]:
    """SentencePiece joins whichever neighbours make the piece with the highest score.

    Among equal scores it goes from left to right, which lets a run of spaces grow at its end: so
    the merge with the longer left side comes first.
    """
    merges = [
        (-scores[id], -cut, id, left, right)
        for piece, id in ids.items()
        for cut in range(1, len(piece))
        if (left := piece[:cut]) in ids and (right := piece[cut:]) in ids
    ]
    return [(left, right) for *_, left, right in sorted(merges)]
