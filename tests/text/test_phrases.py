from hypothesis import given
from hypothesis import strategies as st

from sayso.text.phrases import Phrases, PhraseWatch

texts = st.text("aAbéÉ", min_size=1, max_size=3)


def in_pieces(text, size):
    data = text.encode()
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(
    phrases=st.lists(texts, min_size=1, max_size=3), words=st.lists(texts), size=st.integers(1, 4)
)
def test_no_phrase_survives_and_only_doubtful_tokens_are_taken_back(phrases, words, size):
    watch, kept = PhraseWatch(Phrases(phrases)), []

    def has_phrase(pieces):
        text = b"".join(pieces).decode(errors="replace").casefold()
        return any(phrase.casefold() in text for phrase in phrases)

    for word in words:
        for piece in in_pieces(word, size):
            doubtful = watch.doubtful
            kept.append(piece)
            count = watch.add(piece)

            assert bool(count) == has_phrase(kept)
            assert count <= doubtful + 1
            del kept[len(kept) - count :]
            assert not has_phrase(kept)
            if count:
                break


def test_it_goes_back_to_the_token_where_the_phrase_began():
    watch = PhraseWatch(Phrases(["shivers down", "語"]))

    assert [watch.add(piece) for piece in (b"It", b" sent SH", b"ivers", b" down")] == [0, 0, 0, 3]
    assert [watch.add(piece) for piece in in_pieces("x語", 1)] == [0, 0, 0, 3]


def test_tokens_that_hold_a_phrase():
    assert Phrases(["cat", "!"]).inside([b"", b"Cat", b"ca", b"t", b" scatter", b"!"]) == {1, 4, 5}
