"""Serves the page and its actions on loopback, under an address that only its owner knows.

The secret is in the path, and not in a cookie, so no other site's page can send it along.
"""

import asyncio
import hmac
import mimetypes
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

from aiohttp import web
from pydantic import validate_call

from shortlist.errors import SetupError, ShortlistError
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.workflows.calls import Record
from shortlist.workflows.review.session import Session

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Addresses:
    page: str
    ticket: str
    """It leads to the page once. Other users can read a browser's arguments, so that gets this."""


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SetupError(f"cannot listen on port {port}: {error.strerror}") from None


async def serve(
    session: Session, listener: socket.socket, on_ready: Callable[[Addresses], None]
) -> None:
    """Runs until it is cancelled."""
    site = _Site(session)
    app = web.Application(client_max_size=4 * MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{secret}/{name:.*}", site.respond)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        root = f"http://127.0.0.1:{listener.getsockname()[1]}"
        on_ready(Addresses(f"{root}/{site.secret}/", f"{root}/{site.ticket}/"))
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


class _Site:
    def __init__(self, session: Session) -> None:
        self.secret, self.ticket = secrets.token_urlsafe(16), secrets.token_urlsafe(16)
        workflows = files("shortlist.workflows")
        resources = [workflows / "theme.css", *(workflows / "review" / "page").iterdir()]
        self._files = {each.name: each.read_bytes() for each in resources}
        actions = (
            *(session.state, session.next, session.accept, session.skip),
            *(session.undo, session.reopen_skipped, session.fit),
        )
        self._actions: dict[str, Callable[..., Record]] = {
            action.__name__: validate_call(action) for action in actions
        }

    async def respond(self, request: web.Request) -> web.Response:
        secret, name = request.match_info["secret"], request.match_info["name"] or "index.html"
        if _is_same(secret, self.ticket):
            self.ticket = secrets.token_urlsafe(16)
            raise web.HTTPSeeOther(f"/{self.secret}/", headers=_HEADERS)
        if _is_same(secret, self.secret):
            if request.method == "GET" and name in self._files:
                kind, body = mimetypes.types_map[f".{name.rpartition('.')[2]}"], self._files[name]
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)
            if request.method == "POST" and name in self._actions:
                return await self._act(self._actions[name], request)
        raise web.HTTPNotFound(text="Open the address that `shortlist review` printed.")

    async def _act(self, action: Callable[..., Record], request: web.Request) -> web.Response:
        try:
            reply, status = await asyncio.to_thread(action, **await request.json()), 200
        except ShortlistError as error:
            reply, status = {"error": str(error)}, 500
        except (ValueError, TypeError, LookupError):
            reply, status = {"error": "the page sent a request that makes no sense"}, 400
        return web.json_response(reply, status=status, headers=_HEADERS)


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
