"""Lets the pages that an operator lists call from a browser."""

import re
from collections.abc import Iterable

from aiohttp import web

from shortlist.errors import SetupError, shorten
from shortlist.http.errors import Forbidden

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_REMEMBERED_SECONDS = 600


class Cors:
    def __init__(self, origins: Iterable[str]) -> None:
        self._origins = {*map(_as_browsers_send_it, origins)}

    def preflight(self, request: web.Request) -> web.Response:
        if not self._allows(origin := request.headers.get("origin", "")):
            raise Forbidden(f"the origin {shorten(origin)!r} is not one of --cors-origin")
        headers = {
            "access-control-allow-methods": "GET, POST",
            "access-control-allow-headers": request.headers.get(
                "access-control-request-headers", ""
            ),
            "access-control-max-age": str(_REMEMBERED_SECONDS),
        }
        return web.Response(status=204, headers=headers)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._origins:
            response.headers["vary"] = "Origin"
        if self._allows(origin := request.headers.get("origin", "")):
            response.headers["access-control-allow-origin"] = origin
            response.headers["access-control-expose-headers"] = "x-request-id"

    def _allows(self, origin: str) -> bool:
        return bool(origin) and not self._origins.isdisjoint(("*", origin))


def _as_browsers_send_it(origin: str) -> str:
    if not _ORIGIN.fullmatch(plain := origin.strip().lower().removesuffix("/")):
        problem = "must be *, or a scheme and a host, such as https://app.example"
        raise SetupError(f"--cors-origin {shorten(origin)!r} {problem}")
    return _USUAL_PORT.sub(r"\1\2", plain)
