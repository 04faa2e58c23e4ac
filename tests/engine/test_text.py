from hypothesis import given
from hypothesis import strategies as st

from shortlist.engine.text import TextStream


@given(st.lists(st.binary(max_size=3)))
def test_any_bytes_in_any_pieces_decode_as_they_would_whole(pieces):
    stream = TextStream([])
    for piece in pieces:
        stream.add(piece)
    stream.close()
    assert stream.text == b"".join(pieces).decode(errors="replace")


@given(st.text("abé", max_size=20), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_sent_text_is_never_taken_back_and_holds_no_stop(text, stops):
    stream, fed = TextStream(stops), b""
    for byte in text.encode():
        before, fed = stream.text, fed + bytes([byte])
        stream.add(bytes([byte]))
        assert stream.text.startswith(before)
        if stream.stopped:
            break
    stream.close()
    read = fed.decode()
    assert stream.text == read[: min((read.find(s) for s in stops if s in read), default=None)]
    assert stream.stopped == any(stop in text for stop in stops)
