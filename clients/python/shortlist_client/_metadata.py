"""The metadata that a client sends with every call."""

import re
from collections.abc import Mapping

Pairs = tuple[tuple[str, str], ...]

PREFIX_KEY = "x-shortlist-prefix"
_KEY = re.compile(r"[0-9A-Za-z_.-]+")
_PRINTABLE = re.compile(r"[ -~]*")
# What gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
_RESERVED = re.compile(
    r"grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection|keep-alive"
    rf"|transfer-encoding|upgrade|http2-settings|{PREFIX_KEY}"
)


def fixed_metadata(token: str | None, metadata: Mapping[str, str] | None) -> Pairs:
    """Raises ValueError, which never quotes a value: it may be a secret."""
    if not isinstance(metadata, Mapping | None):
        raise ValueError("metadata must be a mapping from keys to values")
    pairs = dict(_checked(key, value) for key, value in (metadata or {}).items())
    if token:
        if not _PRINTABLE.fullmatch(token):
            raise ValueError("a token must be printable ASCII")
        if "authorization" in pairs:
            raise ValueError("metadata key 'authorization' cannot be given beside a token")
        pairs["authorization"] = f"Bearer {token}"
    return tuple(pairs.items())


def _checked(key: object, value: object) -> tuple[str, str]:
    if not (isinstance(key, str) and _KEY.fullmatch(key)):
        raise ValueError(f"metadata key {key!r} must be ASCII letters, digits, '_', '.' or '-'")
    if _RESERVED.fullmatch(key.lower()):
        raise ValueError(f"metadata key {key!r} is reserved")
    if not (isinstance(value, str) and _PRINTABLE.fullmatch(value) and value == value.strip()):
        raise ValueError(
            f"metadata key {key!r} needs a value of printable ASCII, with no space at either end"
        )
    return key.lower(), value
