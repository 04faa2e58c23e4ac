"""Restarts two replicas in turn, under a load of unary calls."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

from harness.servers import Shortlist, eventually, free_port
from shortlist_client import CallError, Client

_SEEDS = 16


def rolling_restart(
    options: list[object], call: Callable[[Client, int], object], *, callers: int, rounds: int
) -> Counter[str]:
    """`call` takes a seed. Each replica serves a call for each caller before the other stops."""
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    done, numbers, first_results = threading.Event(), count(), dict[int, object]()

    def keep_calling(client: Client) -> Counter[str]:
        outcomes = Counter[str]()
        while not done.is_set():
            try:
                result = call(client, seed := next(numbers) % _SEEDS)
                is_same = first_results.setdefault(seed, result) == result
                outcomes["answered" if is_same else "answered differently"] += 1
            except CallError as error:
                outcomes[error.code.name] += 1
        return outcomes

    def wait_for_calls(replica: Shortlist) -> None:
        eventually(lambda: replica.metric("requests_total", outcome="ok") >= callers)

    with ExitStack() as stack:
        replicas = [stack.enter_context(Shortlist(*options, "--listen", at)) for at in addresses]
        for replica in replicas:
            replica.address()
        client = stack.enter_context(Client(",".join(addresses), timeout=120))
        pool = stack.enter_context(ThreadPoolExecutor(callers))
        stack.callback(done.set)
        loads = [pool.submit(keep_calling, client) for _ in range(callers)]
        for place in [0, 1] * rounds:
            wait_for_calls(replicas[1 - place])
            replicas[place].process.terminate()
            assert replicas[place].process.wait(60) == 0
            replicas[place] = stack.enter_context(Shortlist(*options, "--listen", addresses[place]))
        wait_for_calls(replicas[1])
        done.set()
        return sum((load.result() for load in loads), Counter[str]())
