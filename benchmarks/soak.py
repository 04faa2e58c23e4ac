"""A long run of mixed traffic, and what it does to memory."""

import argparse

from benchmarks.report import print_machine, print_table
from harness.servers import Shortlist, model_flags, require_all_free
from harness.soak import MODELS, Soak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--callers", type=int, default=32)
    args = parser.parse_args()
    print_machine()
    warm_up = args.requests // 5
    # The prefix cache fills to its budget by design, so it gets one that the warm-up reaches.
    with Shortlist(*model_flags(MODELS), "--cache-mb", 64) as server, server.client() as client:
        soak, memory = Soak(client), []
        for numbers in (range(warm_up), range(warm_up, args.requests)):
            soak.run(numbers, args.callers)
            require_all_free(server)
            memory.append(server.megabytes("VmRSS"))
        assert not server.events("fault")
    growth = f"{memory[0]:.0f} MB, then {memory[1]:.0f} MB ({memory[1] / memory[0] - 1:+.1%})"
    print_table(("Outcome", "Requests"), [*soak.outcomes.most_common(), ("Memory", growth)])


if __name__ == "__main__":
    main()
