"""Downloads that are interrupted."""

import random
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir

from harness.servers import Process, eventually
from shortlist.model.files.download import RepositoryCache
from shortlist.model.files.locate import locate
from tests.support.hub import etag_of
from tests.support.tools import ENVIRONMENT, shortlist_process

CHUNK = constants.DOWNLOAD_CHUNK_SIZE
"""The client writes nothing until it has this much."""
MODEL = b"GGUF" + random.Random(0).randbytes(CHUNK + 9999)
ETAG = etag_of(MODEL)
SERVE = ("serve", "--listen", "127.0.0.1:0")


@pytest.fixture
def hub(hub):
    hub.push({"m-Q8_0.gguf": MODEL, "m-Q4_0.gguf": b"GGUF"})
    return hub


def interrupt(hub, command, number):
    """Gives the exit status."""
    hub.stall_at = CHUNK + 100
    command = [sys.executable, "-m", "shortlist", *command, "--model", "hf:o/r"]
    with Process(command, ENVIRONMENT | hub.env) as started:
        eventually(lambda: CHUNK in hub.partials().values())
        started.process.send_signal(number)
        status = started.process.wait(10)
        assert "Traceback" not in started.log
    assert not list(hub.cache.rglob("*.gguf"))
    return status


def leave(hub, name, content):
    (path := hub.repository / "blobs" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        (SERVE, signal.SIGINT, 0),
        (SERVE, signal.SIGTERM, 0),
        (SERVE, signal.SIGKILL, -signal.SIGKILL),
        (("generate", "hi"), signal.SIGINT, 130),
    ],
)
def test_a_download_goes_on_where_a_signal_stopped_it(hub, command, number, status):
    assert interrupt(hub, command, number) == status
    assert scan_cache_dir(hub.cache).incomplete_size_on_disk == CHUNK
    assert locate("hf:o/r").read_bytes() == MODEL
    assert hub.transfers == [(ETAG, 0), (ETAG, CHUNK)] and not hub.partials()


def test_a_download_that_is_left_to_the_client_starts_again_and_leaves_nothing(hub):
    hub.redirects, hub.hash_of = False, lambda content: "no-hash"
    interrupt(hub, SERVE, signal.SIGTERM)
    assert locate("hf:o/r").read_bytes() == MODEL
    assert hub.transfers == [(ETAG, 0), (ETAG, 0)] and not hub.partials()


@pytest.mark.parametrize(
    ("content", "honours_ranges", "starts"),
    [
        (MODEL[:500], False, [0]),
        (MODEL, True, []),
        (b"GGUF" + bytes(496), True, [500, 0]),
        (bytes(len(MODEL)), True, [0]),
        (MODEL + b"more", True, [0]),
    ],
    ids=["no ranges", "complete", "damaged", "complete and damaged", "too long"],
)
def test_whatever_was_left_the_model_is_right(hub, content, honours_ranges, starts):
    leave(hub, f"{ETAG}.incomplete", content)
    hub.honours_ranges = honours_ranges
    assert locate("hf:o/r").read_bytes() == MODEL
    assert [start for _, start in hub.transfers] == starts and not hub.partials()


def test_a_download_clears_away_abandoned_ones_but_not_a_live_one(hub):
    hub.stall_at = CHUNK + 100
    with ThreadPoolExecutor() as pool:
        live = pool.submit(hf_hub_download, "o/r", "m-Q8_0.gguf")
        eventually(lambda: CHUNK in hub.partials().values())
        writing = hub.partials()
        leave(hub, f"{'1' * 64}.incomplete", b"of a file that the hub has replaced")
        leave(hub, f"{'2' * 64}.0badcafe.incomplete", b"of the client's")
        locate("hf:o/r:Q4_0")
        left = hub.partials()
        hub.go_on.set()
    assert left == writing and live.result()


def test_a_download_that_another_tool_finished_is_cleared_away(hub):
    leave(hub, f"{ETAG}.incomplete", MODEL[:500])
    hf_hub_download("o/r", "m-Q8_0.gguf")
    assert locate("hf:o/r").read_bytes() == MODEL and not hub.partials()


def test_cached_files_do_not_clear_away_the_part_that_follows_them(hub):
    hub.push({"m-00001-of-00002.gguf": b"GGUF", "m-00002-of-00002.gguf": MODEL})
    hf_hub_download("o/r", "m-00001-of-00002.gguf")
    leave(hub, f"{ETAG}.incomplete", MODEL[:500])
    locate("hf:o/r")
    assert hub.transfers[1:] == [(ETAG, 500)]


def test_two_starts_share_one_download(hub):
    hub.stall_at = CHUNK + 100
    with ThreadPoolExecutor() as pool:
        paths = pool.map(locate, ["hf:o/r"] * 2)
        eventually(lambda: sum("/resolve/" in path for path in hub.requests) >= 2)
        hub.go_on.set()
    (path,) = set(paths)
    assert path.read_bytes() == MODEL and hub.transfers == [(ETAG, 0)]


def test_two_starts_are_safe_on_a_file_system_whose_locks_do_nothing(hub, monkeypatch):
    monkeypatch.setattr(RepositoryCache, "lock", lambda *_: nullcontext())
    hub.stall_at = CHUNK + 100
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(locate, "hf:o/r")
        eventually(lambda: CHUNK in hub.partials().values())
        path = locate("hf:o/r")
        hub.go_on.set()
    assert slow.result() == path and path.read_bytes() == MODEL


def test_a_full_disk_is_named_and_not_left_full(hub):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = shortlist_process(
        *SERVE, "--model", "hf:o/r", env=hub.env, preexec_fn=fill_disk, status=1
    )
    assert f"error: cannot write m-Q8_0.gguf to {hub.repository}/blobs: File too" in done.stderr
    assert not hub.partials()
