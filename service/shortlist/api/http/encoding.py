"""A request's Content-Encoding."""

import zlib

from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_REQUEST_BYTES

IDENTITY = "identity"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ZLIB_METHOD = 8


def too_large() -> InvalidRequest:
    return InvalidRequest("request", f"is over the limit of {MAX_REQUEST_BYTES} bytes")


def decoded(data: bytes, encoding: str) -> bytes:
    """Never inflates more than the limit."""
    if encoding == IDENTITY:
        return data
    if (bits := _WINDOW_BITS.get(encoding)) is None:
        problem = f"has the Content-Encoding {shorten(encoding)!r}; it may be gzip or deflate"
        raise InvalidRequest("request", problem)
    if encoding == "deflate" and data and data[0] & 0xF != _ZLIB_METHOD:
        bits = -bits  # Some clients leave out the header.
    inflater = zlib.decompressobj(bits)
    try:
        plain = inflater.decompress(data, MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise InvalidRequest("request", f"is labelled {encoding}, and is not: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise too_large()
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequest("request", f"is not one whole {encoding} stream")
    return plain
