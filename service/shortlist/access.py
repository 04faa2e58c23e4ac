"""Decides who may call, and as which tenant, from bearer tokens and TLS client certificates."""

import hashlib
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import SetupError, Unauthenticated
from shortlist.text_files import read_lines


class Tokens:
    """The bearer tokens that the server accepts. If there are none, a call needs no token."""

    def __init__(self, tokens: Sequence[str] = ()) -> None:
        # Tokens are looked up by hash, so timing does not reveal how close a guess was.
        self._places = {_digest(token): str(place) for place, token in enumerate(tokens, 1)}

    def __bool__(self) -> bool:
        return bool(self._places)

    def check(self, authorization: str | None) -> str:
        """Returns the token's place in the list, which is safe to log. Raises Unauthenticated."""
        if not self:
            return ""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("this server needs the header `authorization: Bearer TOKEN`")
        if (place := self._places.get(_digest(token.strip()))) is None:
            raise Unauthenticated("the bearer token is not one that this server knows")
        return place


def tenant_of(tokens: Tokens, authorization: str | None, certificate: bytes | None) -> str:
    """Names a caller's tenant. Only callers with the same token and certificate share cached work.

    `certificate` is the DER certificate that the TLS handshake verified. Raises Unauthenticated.
    """
    place = tokens.check(authorization)
    if certificate is None:
        return place
    fingerprint = f"sha256:{hashlib.sha256(certificate).hexdigest()}"
    return f"{place} {fingerprint}" if place else fingerprint


def read_tokens(file: Path | None) -> Tokens:
    """Reads `file` and SHORTLIST_TOKENS. An empty source would let anyone in, so it is refused."""
    tokens = []
    if file and not (tokens := [line for line in read_lines(file) if not line.startswith("#")]):
        raise SetupError(f"{file} holds no tokens")
    if (listed := os.environ.get("SHORTLIST_TOKENS")) is not None:
        if not (more := listed.replace(",", " ").split()):
            raise SetupError("SHORTLIST_TOKENS is set, but holds no tokens")
        tokens += more
    for place, token in enumerate(tokens, 1):
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise SetupError(f"token {place} must be printable ASCII with no spaces")
    return Tokens(tokens)


@dataclass(frozen=True)
class Tls:
    cert: Path
    key: Path
    client_ca: Path | None

    def context(self) -> ssl.SSLContext:
        """Loads the files, and says which is wrong. gRPC would only say that it cannot bind."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            problem = f"{self.cert} and {self.key} are not a PEM certificate and its plain key"
            raise SetupError(f"{problem}: {error}") from error
        if self.client_ca:
            try:
                context.load_verify_locations(self.client_ca)
            except OSError as error:
                raise SetupError(f"{self.client_ca} is not a PEM certificate: {error}") from error
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()
