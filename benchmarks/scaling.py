"""How time and memory grow with n, and with the prompt."""

from dataclasses import replace
from functools import partial

from benchmarks.datasets import Messages, filler
from benchmarks.report import figure, print_machine, print_table
from benchmarks.servers import MODEL, Shortlist
from benchmarks.speed import all_work, call_ours, seconds_a_call

_SIZES = (1, 2, 4, 8, 16, 32, 64)
_ITEMS = range(10, 11)


def measure(padding: int) -> tuple[int, dict[str, list[float]]]:
    """Returns the prompt's length, and for each n the seconds a call and the peak memory."""
    extraction = all_work()["all"]

    def prompt(number: int) -> Messages:
        messages = extraction.prompt(number)
        messages[0]["content"] = f"{filler(padding, 0)} {messages[0]['content']}".strip()
        return messages

    series: dict[str, list[float]] = {"all": [], "pruned": [], "MB": []}
    with Shortlist("--model", MODEL) as server, server.client() as client:
        length = call_ours(client, replace(extraction, prompt=prompt, n=1), 0).usage.prompt_tokens
        for n in _SIZES:
            for name in ("all", "pruned"):
                work = replace(extraction, prompt=prompt, n=n, prune=name == "pruned")
                series[name].append(seconds_a_call(partial(call_ours, client, work), work, _ITEMS))
            series["MB"].append(server.megabytes("VmHWM"))
    return length, series


def main() -> None:
    print_machine()
    runs = dict(map(measure, (0, 400)))
    print_table(
        ("Prompt tokens", "n", *map(str, _SIZES)),
        (
            [
                length,
                name,
                *(f"{value:.0f}" if name == "MB" else f"{value:.1f}" for value in values),
            ]
            for length, series in runs.items()
            for name, values in series.items()
        ),
    )
    with figure("scaling", 1, 2) as ((times, memory),):
        for length, series in runs.items():
            for name, values in series.items():
                label = f"{length}-token prompt" + ("" if name == "MB" else f", {name}")
                (memory if name == "MB" else times).plot(_SIZES, values, marker="o", label=label)
        for axes, label in ((times, "seconds a call"), (memory, "peak memory, MB")):
            axes.set_xscale("log", base=2)
            axes.set(xlabel="n", ylabel=label, xticks=_SIZES, xticklabels=_SIZES, ylim=0)
            axes.legend(fontsize=8)


if __name__ == "__main__":
    main()
