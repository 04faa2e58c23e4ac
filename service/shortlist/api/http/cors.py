"""Refuses requests from web pages, unless the operator lists the page's origin.

Any page can make a browser send requests to a port on loopback. Two headers reveal such a request:

- `Origin` names the page's site, on every POST and on any GET whose reply the page asks another
  site to share. Programs other than browsers do not send it.
- `Host` names the page's site if that site has pointed its own name at our address (DNS rebinding).
  The browser then takes us for the site itself, and sends a GET with no `Origin`.
"""

import ipaddress
import re
from collections.abc import Collection, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from shortlist.api.http.reply import Forbidden, error_response
from shortlist.errors import SetupError, shorten

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_PORT = re.compile(r":\d*$")
_PREFLIGHT_CACHE_SECONDS = 600
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Cors:
    def __init__(self, origins: Iterable[str], *, own_host: str | None) -> None:
        """`own_host` is the HOST:PORT that the operator gave. None allows any `Host`."""
        self._origins = {*map(_as_browsers_send_it, origins)}
        self._checks_host = own_host is not None and "*" not in self._origins
        hosts = [own_host or "", *(origin.partition("://")[2] for origin in self._origins)]
        self._known_names = {*map(_name_in, hosts)}

    def guard(self, app: web.Application, probes: Collection[str] = ()) -> None:
        """Covers every route, and answers preflight requests. `probes` allow any `Host`."""

        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                if "origin" in request.headers:
                    self._check_origin(request)
                elif self._checks_host and request.path not in probes:
                    self._check_host(request)
            except Forbidden as error:
                return error_response(error)
            return _preflight(request) if request.method == "OPTIONS" else await handler(request)

        app.middlewares.append(check)
        app.on_response_prepare.append(self._add_headers)

    def _check_origin(self, request: web.Request) -> None:
        origin, host = request.headers["origin"], request.headers.get("host", "")
        is_our_own = origin.partition("://")[2] == host and _needs_no_dns(_name_in(host))
        if not (is_our_own or self._lists(origin)):
            raise Forbidden(f"the origin {shorten(origin)!r} is not one of --cors-origin")

    def _check_host(self, request: web.Request) -> None:
        name = _name_in(host := request.headers.get("host", ""))
        # No site can register a name with no dot, such as a container's, or one in .internal.
        is_private = _needs_no_dns(name) or "." not in name or name.endswith(".internal")
        if not (is_private or name in self._known_names or _came_through_a_proxy(request)):
            raise Forbidden(
                f"the host {shorten(host)!r} may be another site's name. Call this port by its IP "
                "address or as localhost, have your proxy send X-Forwarded-For, or start the "
                "server with --allow-anyone"
            )

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._lists(origin := request.headers.get("origin", "")):
            response.headers["access-control-allow-origin"] = origin
            response.headers["access-control-expose-headers"] = "x-request-id"
            response.headers["vary"] = "origin"

    def _lists(self, origin: str) -> bool:
        return bool(origin) and not self._origins.isdisjoint(("*", origin))


def _preflight(request: web.Request) -> web.Response:
    headers = {
        "access-control-allow-methods": "GET, POST",
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-max-age": str(_PREFLIGHT_CACHE_SECONDS),
    }
    return web.Response(status=204, headers=headers)


def _came_through_a_proxy(request: web.Request) -> bool:
    """A page can forge a proxy's header too, but its `Host` then ends in our own port."""
    _, our_port, *_ = request.get_extra_info("sockname", ("", 80))
    port = _PORT.search(request.headers["host"])
    is_direct = (port[0] if port else ":80") == f":{our_port}"
    return not is_direct and any(name in request.headers for name in _PROXY_HEADERS)


def _as_browsers_send_it(origin: str) -> str:
    if not _ORIGIN.fullmatch(plain := origin.strip().lower().removesuffix("/")):
        problem = "must be *, or a scheme and a host, such as https://app.example"
        raise SetupError(f"--cors-origin {shorten(origin)!r} {problem}")
    return _USUAL_PORT.sub(r"\1\2", plain)


def _name_in(host: str) -> str:
    """`LocalHost.:8080` gives `localhost`, and `[::1]:8080` gives `::1`."""
    return _PORT.sub("", host).strip("[]").removesuffix(".").lower()


def _needs_no_dns(name: str) -> bool:
    """Whether the name is localhost or an IP address, which no site can point elsewhere."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return f".{name}".endswith(".localhost")
    return True
