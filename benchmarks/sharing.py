"""What the token tree saves on the extraction workload, and how busy it keeps the model."""

import time
from collections.abc import Iterable

from benchmarks.report import print_machine, print_table
from benchmarks.speed import all_work, call_ours, request_of
from harness.servers import MODEL, Shortlist
from shortlist_client import Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_ITEMS = range(10, 22)


def idle_share(server: Shortlist, client: Client, requests: Iterable[pb.GenerateRequest]) -> float:
    """With each prompt cached, so that all but one step is decoding."""

    def seconds(request: pb.GenerateRequest) -> float:
        try:
            timing = client.generate(request).response.timing
        except NoValidCandidate as error:
            timing = error.response.timing
        return timing.prompt + timing.decode

    busy = total = 0.0
    for request in requests:
        seconds(build_request(request, n=1, max_tokens=1))
        before = server.metric("model_seconds_total")
        total += seconds(request)
        busy += server.metric("model_seconds_total") - before
    return 1 - busy / total


def main() -> None:
    print_machine()
    work = all_work()["all"]
    with Shortlist("--model", MODEL) as server, server.client() as client:
        call_ours(client, work, 0)
        rows = tokens = 0
        together = apart = 0.0
        for number in _ITEMS:
            started = time.perf_counter()
            response = call_ours(client, work, number)
            together += time.perf_counter() - started
            rows += response.usage.evaluated_tokens
            tokens += response.usage.completion_tokens
            started = time.perf_counter()
            for candidate in response.candidates:
                prompt, seed = work.prompt(number), candidate.seed
                alone = client.generate(prompt, schema=work.schema, describe=False, seed=seed)
                assert alone.text == candidate.text
            apart += time.perf_counter() - started

        def idle(name: str) -> str:
            requests = (request_of(all_work()[name], number) for number in _ITEMS)
            return f"{idle_share(server, client, requests):.1%}"

        print_table(
            ("n=8", "Measured"),
            [
                ("Prompt tokens", response.usage.prompt_tokens),
                ("Tokens an answer", f"{tokens / len(_ITEMS) / work.n:.0f}"),
                ("Rows needed, of tokens returned", f"{rows / tokens:.0%}"),
                ("Time, of eight n=1 calls", f"{together / apart:.0%}"),
                ("Model idle while decoding, extraction", idle("all")),
                ("Model idle while decoding, free text", idle("free")),
            ],
        )


if __name__ == "__main__":
    main()
