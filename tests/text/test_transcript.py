from hypothesis import given
from hypothesis import strategies as st

from sayso.text.stops import Stops
from sayso.text.transcript import Token, Transcript

# Few characters, so that stops often overlap each other and straddle tokens.
letters = st.text("aé語🦊", max_size=12)
stop_lists = st.lists(st.text("aé語🦊", min_size=1, max_size=3), max_size=4)


@st.composite
def split(draw, data):
    data = draw(data)
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def transcribe(pieces, stops=(), keep_stop=False, silent=0):
    transcript = Transcript(Stops(stop.encode() for stop in stops), keep_stop)
    sent, match = [], None
    for id, piece in enumerate(pieces):
        if match := transcript.add(Token(id, piece), may_stop=id >= silent):
            break
        sent.append(transcript.release())
    sent.append(transcript.release(final=True))
    return [text for text, _ in sent], [token for _, tokens in sent for token in tokens], match


def first_stop(text, stops):
    for end in range(len(text) + 1):
        if ended := [stop for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(map(len, ended))], max(ended, key=len)
    return text, None


@given(split(letters.map(str.encode) | st.binary(max_size=12)))
def test_pieces_join_to_the_plain_text_for_any_split_of_any_bytes(pieces):
    texts, _, _ = transcribe(pieces)

    assert "".join(texts) == b"".join(pieces).decode(errors="replace")


@given(split(letters.map(str.encode)), stop_lists, st.booleans())
def test_the_text_ends_at_the_first_stop_for_any_split(pieces, stops, keep_stop):
    texts, tokens, match = transcribe(pieces, stops, keep_stop)
    before, expected = first_stop(b"".join(pieces).decode(), stops)

    assert match == expected
    assert "".join(texts) == before + (match if keep_stop and match else "")
    assert b"".join(token.shown for token in tokens).decode() == "".join(texts)
    assert [token.id for token in tokens] == list(range(len(tokens)))


def test_text_is_held_only_while_it_could_become_a_stop():
    texts, _, _ = transcribe([b"a", b"<", b"/", b"b", b"<"], ["</s>"])

    assert texts == ["a", "", "", "</b", "", "<"]


def test_a_stop_that_is_completed_too_early_does_not_count():
    texts, _, match = transcribe([b"x.", b"y", b".", b".z"], [".", ".."], silent=3)

    assert ("".join(texts), match) == ("x.y", "..")
