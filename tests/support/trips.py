"""A labelled task, and a scripted model whose mistakes a ranker can learn."""

import itertools
import json
import random
import re
from functools import cache

from tests.support.scripted import MARK, saying
from tests.support.tools import shortlist

ASKING = (
    "{% for m in messages[:-1] %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    f"{MARK}{{{{ messages[-1].content }}}}\x03"
)
"""With this template, a script sees the question too."""
CITY = {"type": "string", "x-verbatim": True}
SCHEMA = {"type": "object", "properties": {"from": CITY, "to": CITY}, "required": ["from", "to"]}
_CITIES = ("Oslo", "Rome", "Bern", "Lima", "Baku", "Riga", "Kyiv", "Doha", "Suva")
_WORDINGS = ("fly from {0} to {1}", "a seat to {1} from {0}", "from {0} to {1} please")


def trips():
    """Different ones, each as a label."""
    pairs = list(itertools.permutations(_CITIES, 2))
    random.Random(0).shuffle(pairs)
    return [
        {"prompt": wording.format(*pair), "expected": dict(zip(("from", "to"), pair, strict=True))}
        for pair, wording in zip(pairs, itertools.cycle(_WORDINGS))
    ]


def answering(texts_for):
    """A script from a function that gives, for a question, each answer's probability."""
    script_for = cache(lambda question: saying(texts_for(question.decode())))

    def script(text):
        question, _, so_far = text.partition(b"\x03")
        return script_for(question)(so_far)

    return script


def travel_agent(right):
    """It gets a trip right with this probability, and otherwise the wrong way round."""

    def texts_for(question):
        start, end = (re.search(rf"{word} (\w+)", question)[1] for word in ("from", "to"))
        return {
            json.dumps({"from": start, "to": end}): right,
            json.dumps({"from": end, "to": start}): 1 - right,
        }

    return answering(texts_for)


def write_lines(path, items):
    path.write_text("".join(f"{json.dumps(item)}\n" for item in items))
    return path


class Desk:
    """Runs commands in a folder that has schema.json, labels.jsonl and others.jsonl."""

    def __init__(self, scripted, folder, labels, others):
        self.scripted, self.folder = scripted, folder
        (folder / "schema.json").write_text(json.dumps(SCHEMA))
        write_lines(folder / "labels.jsonl", labels)
        write_lines(folder / "others.jsonl", others)

    def arguments(self, line, words=()):
        return [*line.split(), *words, "--server", self.scripted.addresses["grpc"]]

    def run(self, line, script=None, status=0, words=()):
        """`words` are further arguments, which may have spaces."""
        self.scripted.model.script = script or travel_agent(0.4)
        return shortlist(*self.arguments(line, words), cwd=self.folder, status=status)

    def calls(self):
        return self.scripted.metric("requests_total", route="Generate", outcome="ok")

    def task(self, name):
        return json.loads((self.folder / name).read_text())
