"""How well a judge tells yes from no."""

from statistics import fmean

import numpy as np

from benchmarks.lineup import models_asked, serving
from benchmarks.questions import Question, questions
from benchmarks.report import print_machine, print_table
from shortlist.workflows.report import auroc
from shortlist_client import Client

_ITEMS = slice(60, None)
"""The wording was chosen on those before."""
_PER_ANSWER = 40


def separation(client: Client, question: Question) -> str:
    """AUROC with a 95% bootstrap interval, and the share that is right at 0.5."""
    texts, judges = [*question.yes, *question.no], {"it": question.text}
    response = client.rank("Say something.", texts, judges=judges).response
    outcomes = [(c.scores.judges["it"], c.index < len(question.yes)) for c in response.candidates]
    samples = np.random.default_rng(0).integers(len(texts), size=(2000, len(texts)))
    areas = np.array([auroc([outcomes[at] for at in sample]) for sample in samples], float)
    low, high = np.nanpercentile(areas, [2.5, 97.5])
    right = fmean((chance > 0.5) == is_so for chance, is_so in outcomes)
    return f"{auroc(outcomes):.2f} ({low:.2f} to {high:.2f}), {right:.0%}"


def main() -> None:
    names = models_asked(__doc__, ("360M", "1.7B"))
    print_machine()
    asked = [*questions(_ITEMS, _PER_ANSWER)]
    columns = [[question.text for question in asked]]
    for name in names:
        with serving(name) as (_, client):
            columns.append([separation(client, question) for question in asked])
    print_table(("AUROC, and right at 0.5", *names), zip(*columns, strict=True))


if __name__ == "__main__":
    main()
