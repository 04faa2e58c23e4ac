"""A gRPC server with our service, standard health and reflection."""

from contextlib import aclosing
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shortlist.access import Tls
from shortlist.errors import SetupError
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.pipeline.admission import Admission
from shortlist.rpc.servicer import Servicer
from shortlist_client.v1 import shortlist_pb2 as pb
from shortlist_client.v1.shortlist_pb2_grpc import add_ShortlistServiceServicer_to_server

_SERVICE = pb.DESCRIPTOR.services_by_name["ShortlistService"].full_name
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or a second server would silently share the port.
    # Above our own limit, so that a near miss gets our error rather than the transport's.
    ("grpc.max_receive_message_length", 2 * MAX_REQUEST_BYTES),
]


class RpcServer:
    def __init__(self, admission: Admission, address: str, tls: Tls | None) -> None:
        self._server = server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        add_ShortlistServiceServicer_to_server(_WritingServicer(admission), server)  # type: ignore[arg-type]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        services = [_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)
        try:
            if tls:
                self.port = server.add_secure_port(address, _credentials(tls))
            else:
                self.port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise SetupError(f"cannot listen on {address}: is the port in use?") from error

    async def start(self) -> None:
        await self.report(serving=False)
        await self._server.start()

    async def report(self, *, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", _SERVICE):
            await self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)


class _WritingServicer(Servicer):
    async def StreamGenerate(  # type: ignore[override]
        self, request: pb.GenerateRequest, grpc_context: Any
    ) -> None:
        """gRPC would leave a cancelled generator, and so its job, to the garbage collector."""
        async with aclosing(super().StreamGenerate(request, grpc_context)) as messages:
            async for message in messages:
                await grpc_context.write(message)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    return grpc.ssl_server_credentials(
        [(tls.key.read_bytes(), tls.cert.read_bytes())],
        root_certificates=tls.client_ca.read_bytes() if tls.client_ca else None,
        require_client_auth=tls.client_ca is not None,
    )
