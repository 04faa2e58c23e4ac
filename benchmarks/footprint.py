"""Whether memory stays flat: over ten `shortlist.local` blocks, and over a batch's rows."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import psutil

import shortlist
from benchmarks.report import print_machine, print_table
from harness.servers import MODEL
from shortlist_client.v1 import shortlist_pb2 as pb

_BLOCKS = 10
_ROWS = (1000, 100_000)
_MOST_GROWTH = 1.1


def one_block() -> tuple[float, float]:
    """This process's resident MB at the end of a block, and after it."""
    with shortlist.local(MODEL) as client:
        client.generate("Is ice cold? " * 100, schema={"type": "boolean"}, n=8)
        inside = psutil.Process().memory_info().rss
    return inside / 2**20, psutil.Process().memory_info().rss / 2**20


def batch_peak(rows: int, address: str) -> float:
    """The command's peak MB, from CSV to CSV."""
    with TemporaryDirectory() as folder:
        lines = (f"Shop {row},Note {row}\n" for row in range(rows))
        Path(folder, "in.csv").write_text("Shop,Note\n" + "".join(lines))
        options = ["--prompt-template", "{Shop}: {Note}", "--keep", "Shop", "--server", address]
        command = [sys.executable, "-m", "shortlist", "batch", "in.csv", "-o", "out.csv", *options]
        peak = 0
        with psutil.Popen(command, cwd=folder) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.1)
        assert Path(folder, "out.csv").read_bytes().count(b"\n") == rows + 1
    return peak / 2**20


def instant_server() -> tuple[grpc.Server, str]:
    """It has no model, and always gives the same answer."""
    best = pb.Candidate(text="Fine.", valid=True, seed=1, scores=pb.Scores(logprob=-1))
    reply = pb.GenerateResponse(best=best, candidates=[best], ranking=[0]).SerializeToString()
    methods: dict[str, Any] = {
        "Generate": grpc.unary_unary_rpc_method_handler(lambda *_: reply),
        "GetServerInfo": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
    }
    handler = grpc.method_handlers_generic_handler("shortlist.v1.ShortlistService", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, f"127.0.0.1:{port}"


def main() -> None:
    print_machine()
    inside, after = zip(*(one_block() for _ in range(_BLOCKS)), strict=True)
    server, address = instant_server()
    peaks = [batch_peak(rows, address) for rows in _ROWS]
    server.stop(0)
    sizes = {"Inside a block": inside, "After it": after, "A batch": peaks}
    rows = ([name, *(f"{each[at]:.0f}" for at in (0, -1))] for name, each in sizes.items())
    print_table(("MB", "The first block, or 1,000 rows", "The tenth, or 100,000"), rows)
    if any(each[-1] > _MOST_GROWTH * each[0] for each in (inside, peaks)):
        sys.exit("memory grew by more than a tenth")


if __name__ == "__main__":
    main()
