import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.reviewing import reviewing
from harness.servers import eventually, fetch
from tests.support.scripted import scripted_server
from tests.support.trips import ASKING, Desk, travel_agent, trips


class Review:
    """A running `shortlist review`, called as its page calls it."""

    def __init__(self, process, url):
        self.process, self.url = process, url

    def call(self, action, **body):
        return json.loads(fetch(self.url + action, body))

    def next(self):
        """The next item, or None at the end."""
        replies = iter(lambda: self.call("next"), None)
        return next(each for each in replies if each["item"] or each["is_finished"])["item"]

    def accept(self, item, fields=None, **more):
        fields = fields or [field["rows"] for field in item["fields"]]
        return self.call(
            "accept", place=item["place"], suggested=item["suggested"], fields=fields, **more
        )

    def settled(self):
        """The state, once no fit runs and every row is rated."""
        return eventually(lambda: not ((s := self.call("state"))["fit"] or s["unrated"]) and s)

    @property
    def labels(self):
        path = Path(self.call("state")["labels_file"])
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


@pytest.fixture(scope="package")
def scripted():
    with scripted_server(template=ASKING) as scripted:
        yield scripted


@pytest.fixture(scope="package")
def first_task(scripted, tmp_path_factory):
    desk = Desk(scripted, tmp_path_factory.mktemp("review"), trips()[:30], [])
    desk.run("fit labels.jsonl --schema schema.json --sample-below 0 -o task.json")
    return desk.task("task.json")


@pytest.fixture
def desk(scripted, first_task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripted.model.script = travel_agent(0.6)
    Path("task.json").write_text(json.dumps(first_task))
    return Desk(scripted, tmp_path, trips()[:30], [{"prompt": e["prompt"]} for e in trips()[30:]])


@pytest.fixture
def start(desk):
    with ExitStack() as stack:
        yield lambda line: Review(
            *stack.enter_context(reviewing(desk.folder, *desk.arguments(line)))
        )
