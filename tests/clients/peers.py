"""What a client may meet on a network, all on loopback."""

import select
import socket
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from shortlist_client.v1 import shortlist_pb2 as pb
from shortlist_client.v1 import shortlist_pb2_grpc as pb_grpc

_EVENTS = {
    pb.Started: "started",
    pb.Delta: "delta",
    pb.Partial: "partial",
    pb.Candidate: "finished",
    pb.Progress: "progress",
    pb.GenerateResponse: "result",
}


class StandIn(pb_grpc.ShortlistServiceServicer):
    def __init__(self, text):
        self.text = text
        self.address = None
        self.heard = []
        """Each call's metadata."""

    def Generate(self, request, context):
        self.heard.append(dict(context.invocation_metadata()))
        if isinstance(self.text, grpc.StatusCode):
            context.abort(self.text, "draining")
        return pb.GenerateResponse(best=pb.Candidate(text=self.text))

    def StreamGenerate(self, request, context):
        yield pb.StreamGenerateResponse(result=self.Generate(request, context))

    def Embed(self, request, context):
        return pb.EmbedResponse(model=self.Generate(request, context).best.text)

    def Rerank(self, request, context):
        return pb.RerankResponse(model=self.Generate(request, context).best.text)


class Player(pb_grpc.ShortlistServiceServicer):
    def __init__(self, plays):
        self.plays = plays
        self.address = None
        self.requests = []
        self.left = threading.Event()
        """A caller has left a stream that had no result."""

    def Generate(self, request, context):
        self.requests.append(request)
        return self._play(request)[-1]

    def StreamGenerate(self, request, context):
        has_result = False
        context.add_callback(lambda: has_result or self.left.set())
        for event in self._play(request):
            has_result = isinstance(event, pb.GenerateResponse)
            if request.partials or not isinstance(event, pb.Partial):
                yield pb.StreamGenerateResponse(**{_EVENTS[type(event)]: event})
        if not has_result:
            self.left.wait()

    def Extract(self, request, context):
        self.requests.append(request)
        play = self.plays[request.document]
        for event in play(request) if callable(play) else play:
            if isinstance(event, grpc.StatusCode):
                context.abort(event, "draining")
            yield pb.ExtractResponse(**{_EVENTS[type(event)]: event})

    def _play(self, request):
        prompt = request.chat.messages[-1].content if request.chat.messages else request.text
        play = self.plays[prompt]
        return play(request) if callable(play) else play


def playing(plays):
    """A server that answers each prompt with its list of events, or with the last of them.

    In place of a list, a prompt may have a function from the request to one. For Extract, the
    document is the prompt, and a status code among the events ends the call.
    """
    return _serving(Player(plays))


def stand_in(text, *addresses, certificate=None):
    """A server with gRPC's defaults that answers `text`, or fails with it if it is a status code.

    Its health is NOT_SERVING.
    """
    return _serving(StandIn(text), addresses, certificate)


@contextmanager
def _serving(servicer, addresses=(), certificate=None):
    server = grpc.server(ThreadPoolExecutor(4))
    pb_grpc.add_ShortlistServiceServicer_to_server(servicer, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks := health.HealthServicer(), server)
    checks.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    for address in addresses:
        if certificate:
            pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    if not addresses:
        servicer.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield servicer
    finally:
        server.stop(0).wait()


@contextmanager
def silent_address():
    """As with a frozen server, the kernel takes a connection and nothing reads from it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


class _InBackground:
    def __enter__(self):
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Relay(_InBackground, socketserver.ThreadingTCPServer):
    """Forwards to one address, whichever is asked for if it is an HTTP proxy.

    Once a client has sent the bytes `freezes_at`, it stays connected and forwards nothing.
    """

    def __init__(self, target, *, is_proxy=False, freezes_at=None):
        super().__init__(("127.0.0.1", 0), None)
        self.is_frozen = False
        self._target, self._is_proxy, self._freezes_at = target.split(":"), is_proxy, freezes_at
        self._closed = threading.Event()

    def server_close(self):
        self._closed.set()
        super().server_close()

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(tuple(self._target)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._is_proxy:
                with client.makefile("rb", buffering=0) as head:
                    while head.readline().strip():
                        pass
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            self._forward({client: server, server: client})

    def _forward(self, other_end):
        while not self._closed.is_set():
            for source in select.select(list(other_end), [], [], 0.05)[0]:
                if not (data := source.recv(1 << 16)):
                    return
                if self._freezes_at and self._freezes_at in data:
                    self.is_frozen = True
                if self.is_frozen:
                    self._closed.wait()
                    return
                other_end[source].sendall(data)


class NameServer(_InBackground, socketserver.UDPServer):
    """Gives every name these A records, and no others."""

    def __init__(self, *ips):
        super().__init__(("127.0.0.1", 0), None)
        self._ips = ips

    def finish_request(self, request, client):
        query, channel = request
        question = query[12 : query.index(b"\0", 12) + 5]
        ips = self._ips if question.endswith(b"\0\1\0\1") else ()
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(ips), 0, 0)
        record = struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4)
        records = b"".join(record + socket.inet_aton(ip) for ip in ips)
        channel.sendto(header + question + records, client)
