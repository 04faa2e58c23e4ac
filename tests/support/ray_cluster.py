"""Runs a Serve configuration on a local cluster until SIGTERM.

The arguments are the configuration, two models, a token file and a port. SIGUSR1 adds an
application named `second`, which needs no token and runs one request at a time.
"""

import signal
import sys
import threading
from pathlib import Path

import ray
import yaml
from ray import serve

from harness.servers import free_port
from shortlist.ray import app

file, model, encoder, token_file, port = sys.argv[1:]
config = serve.schema.ServeDeploySchema(**yaml.safe_load(Path(file).read_text()))
(application,) = config.applications
assert application.import_path == "shortlist.ray:app" and "token_file" in application.args


def keep_the_proxy_on_loopback():
    from ray.serve._private import default_impl

    default_impl.add_grpc_address = lambda server, _: server.add_insecure_port(f"127.0.0.1:{port}")


second_wanted = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: second_wanted.set())
hook = {"worker_process_setup_hook": keep_the_proxy_on_loopback}
ray.init(address="local", num_cpus=3, include_dashboard=False, runtime_env=hook)
try:
    serve.start(
        http_options={"host": config.http_options.host, "port": free_port()},
        grpc_options=config.grpc_options.model_dump() | {"port": int(port)},
    )
    own = {"model": [model, f"e={encoder}"], "token_file": token_file}
    serve.run(app(application.args | own), name=application.name)
    print("cluster is ready", flush=True)
    second_wanted.wait()
    second = app({"model": model, "max_running": 1, "allow_anyone": True})
    serve.run(second, name="second", route_prefix="/second")
    print("second is ready", flush=True)
    signal.pause()
finally:
    ray.shutdown()
