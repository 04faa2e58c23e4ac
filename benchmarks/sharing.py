"""What the token tree saves on the extraction workload, and how busy it keeps the model."""

import time
from dataclasses import replace

from benchmarks.report import print_machine, print_table
from benchmarks.speed import all_work, call_ours
from harness.servers import MODEL, Shortlist

_ITEMS = range(10, 22)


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

        def idle_share(name: str) -> str:
            """With the prompt cached, so that all but one step is decoding."""
            each, idle, total = all_work()[name], 0.0, 0.0
            for number in _ITEMS:
                call_ours(client, replace(each, n=1), number)
                before = server.metric("model_seconds_total")
                timing = call_ours(client, each, number).timing
                total += timing.prompt + timing.decode
                idle += (
                    timing.prompt + timing.decode - server.metric("model_seconds_total") + before
                )
            return f"{idle / total:.1%}"

        print_table(
            ("n=8", "Measured"),
            [
                ("Prompt tokens", response.usage.prompt_tokens),
                ("Tokens an answer", f"{tokens / len(_ITEMS) / work.n:.0f}"),
                ("Rows needed, of tokens returned", f"{rows / tokens:.0%}"),
                ("Time, of eight n=1 calls", f"{together / apart:.0%}"),
                ("Model idle while decoding, extraction", idle_share("all")),
                ("Model idle while decoding, free text", idle_share("free")),
            ],
        )


if __name__ == "__main__":
    main()
