"""The metrics port, as an aiohttp application. Any path leads to them."""

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from shortlist.pipeline.metrics import Metrics


def metrics_app(metrics: Metrics) -> web.Application:
    app = web.Application()
    app.router.add_get("/{rest:.*}", make_aiohttp_handler(metrics.registry))
    return app
