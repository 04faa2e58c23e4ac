"""Finding weights, against a stand-in for the hub on loopback."""

import hashlib
import json
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness.servers import SMALL_MODEL, eventually
from shortlist.model.files.hub import download, list_files
from shortlist.model.weights import Weights
from tests.support.tiny_models import write_tiny_model
from tests.support.tools import ENVIRONMENT, run, shortlist

COMMIT, UNSERVED_COMMIT = "a" * 40, "b" * 40
LOCATE = "import sys; from shortlist.model.files.locate import locate; print(locate(sys.argv[1]))"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        if UNSERVED_COMMIT in path:
            self.send_error(404)
            return
        if "/resolve/" in path:
            body = files[path.partition("/resolve/")[2].partition("/")[2]]
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": n, "size": len(b), "oid": n} for n, b in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "o/r", "sha": self.server.head, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.send_header("x-repo-commit", COMMIT)
        self.send_header("etag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        if self.command == "GET" and "/resolve/" in path and self.server.stall.is_set():
            self.wfile.write(body[: len(body) // 2])
            self.server.stalled.set()
            self.rfile.read()
        elif self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, hub.requests, hub.stall, hub.stalled = (
            {},
            [],
            threading.Event(),
            threading.Event(),
        )
        hub.head = COMMIT
        hub.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "SHORTLIST_CACHE_DIR": str(tmp_path / "cache"),
        }
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture(scope="module")
def safetensors():
    repository = SMALL_MODEL.removeprefix("hf:")
    settings = [name for name in list_files(repository) if re.fullmatch(r"[^/]*\.json", name)]
    return str(download(repository, [*settings, "model.safetensors"]))


def located(reference, env, **options):
    return Path(run(sys.executable, "-c", LOCATE, reference, env=env, **options).stdout.strip())


def kill_when(reference, env, condition):
    command = [sys.executable, "-c", LOCATE, reference]
    with subprocess.Popen(command, env=ENVIRONMENT | env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(condition)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_gguf_repository_gives_the_quant_asked_for_and_then_needs_no_network(hub):
    hub.files = {f"m-{quant}.gguf": b"GGUF" + quant.encode() for quant in ("Q4_K_M", "Q8_0", "F16")}
    assert located("hf:o/r", hub.env).read_bytes() == b"GGUFQ8_0"
    assert located("hf:o/r:q4_k_m", hub.env).read_bytes() == b"GGUFQ4_K_M"
    assert not any("F16" in path for path in hub.requests)
    hub.requests.clear()
    assert located("hf:o/r", hub.env).name == "m-Q8_0.gguf" and not hub.requests


@pytest.mark.parametrize("folder", ["", "Q8_0/"])
def test_a_mirror_may_announce_a_commit_that_it_does_not_serve(hub, folder):
    hub.files = {f"{folder}m-0000{n}-of-00002.gguf": b"GGUF%d" % n for n in (1, 2)}
    hub.head = UNSERVED_COMMIT
    parts = sorted(located("hf:o/r", hub.env).parent.iterdir())
    assert [part.read_bytes() for part in parts] == [b"GGUF1", b"GGUF2"]


def test_a_split_model_is_fetched_whole_and_loads(hub, tmp_path):
    write_tiny_model(tmp_path / "m.gguf", "llama", split_max_tensors=8)
    hub.files = {part.name: part.read_bytes() for part in tmp_path.glob("m-*.gguf")}
    first = located("hf:o/r", hub.env)
    assert first.name == "m-00001-of-00003.gguf" and Weights(first).trained_context == 4096


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"config.json": b'{"model_type": "gpt2"}'}, "convert_hf_to_gguf.py"), ({}, "no config.json")],
)
def test_what_cannot_be_converted_is_refused_before_its_weights_are_fetched(hub, settings, cause):
    hub.files = settings | {"model.safetensors": b"large"}
    done = shortlist("generate", "hi", "--model", "hf:o/r", env=hub.env, status=1)
    assert cause in done.stderr
    assert not any("safetensors" in path for path in hub.requests)


def test_a_kill_during_a_download_leaves_nothing_that_is_trusted(hub):
    hub.files = {"m.gguf": b"GGUF" + bytes(range(256)) * 4096}
    hub.stall.set()
    kill_when("hf:o/r", hub.env, hub.stalled.is_set)
    hub.stall.clear()
    assert located("hf:o/r", hub.env).read_bytes() == hub.files["m.gguf"]


def test_conversion_survives_a_full_disk_a_kill_and_two_starts(safetensors, model_path, tmp_path):
    env = {"SHORTLIST_CACHE_DIR": str(tmp_path)}

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    done = shortlist(
        "generate", "hi", "--model", safetensors, env=env, preexec_fn=fill_disk, status=1
    )
    assert done.stderr.splitlines()[-1].startswith("error: cannot get the model")
    kill_when(safetensors, env, lambda: list(tmp_path.rglob("*.partial")))
    assert not list(tmp_path.rglob("*.gguf"))
    with ThreadPoolExecutor(2) as pool:
        (path,) = set(pool.map(located, [safetensors] * 2, [env] * 2))
    assert path.read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "No such file"),
        (lambda path: path.write_text("<html>"), "not a GGUF file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-999]), "not within the file bounds"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "cannot load"),
    ],
)
def test_a_bad_model_file_is_one_line_and_status_1(tiny_model, tmp_path, damage, cause):
    damage(path := Path(shutil.copy(tiny_model, tmp_path)))
    done = shortlist("serve", "--model", path, "--listen", "127.0.0.1:0", status=1)
    (line,) = done.stderr.splitlines()
    assert cause in line and path.name in line
