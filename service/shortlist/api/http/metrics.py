"""The metrics port, as an aiohttp application. Any path leads to them."""

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from shortlist.access import Tokens
from shortlist.api.http.errors import error_body, error_status
from shortlist.errors import Unauthenticated
from shortlist.runtime.metrics import Metrics


def metrics_app(metrics: Metrics, tokens: Tokens) -> web.Application:
    scrape = make_aiohttp_handler(metrics.registry)

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            tokens.check(request.headers.get("authorization"))
        except Unauthenticated as error:
            return web.json_response(error_body(error), status=error_status(error))
        return await scrape(request)

    app = web.Application()
    app.router.add_get("/{rest:.*}", handle)
    return app
