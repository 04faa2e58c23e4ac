from hypothesis import given
from hypothesis import strategies as st

from shortlist.engine.text import Stops, TextStream


@given(st.lists(st.binary(max_size=3)))
def test_any_bytes_in_any_pieces_decode_as_they_would_whole(pieces):
    stream = TextStream(Stops())
    sent, held = "".join(stream.add(0, piece) for piece in pieces), stream.held_back
    assert stream.close() == held
    assert sent + held == b"".join(pieces).decode(errors="replace")


@given(st.text("abé", max_size=20), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_sent_text_ends_before_the_first_stop(text, stops):
    stream, fed, sent = TextStream(Stops(stops)), b"", ""
    for byte in text.encode():
        fed += bytes([byte])
        sent += stream.add(byte, bytes([byte]))
        if stream.stopped:
            break
    sent += stream.close()
    read = fed.decode()
    assert sent == read[: min((read.find(s) for s in stops if s in read), default=None)]
    assert stream.stopped == any(stop in text for stop in stops)
