"""`shortlist generate --partials`."""

import json

import pytest

from tests.support.scripted import saying

TRIP = {"city": "Oslo and then Bergen", "nights": 3}
ASKED = ("generate", "Go", "-n", 4, "--seed", 1, "--schema", '{"type": "object"}', "--partials")


@pytest.fixture(autouse=True)
def _trip(scripted):
    scripted.model.script = saying({json.dumps(TRIP): 1})


def test_piped_each_change_is_a_json_line_and_the_winner_is_last(command):
    *growing, winner = map(json.loads, command(*ASKED).stdout.splitlines())
    assert (winner["value"], winner["final"]) == (TRIP, True)
    assert growing and not any(line["final"] for line in growing)
    assert all(TRIP["city"].startswith(line["value"].get("city", "")) for line in growing)


def test_with_top_the_runners_up_follow(command):
    lines = map(json.loads, command(*ASKED, "--top", 3).stdout.splitlines())
    assert len({line["index"] for line in lines if line["final"]}) == 3


def test_with_json_the_response_replaces_the_final_line(command):
    growing, _, response = command(*ASKED, "--json").stdout.partition("\n{\n")
    assert {json.loads(line)["final"] for line in growing.splitlines()} == {False}
    assert json.loads(json.loads("{" + response)["best"]["text"]) == TRIP


def test_with_no_valid_candidate_no_line_is_final(command):
    done = command(*ASKED, "--check", "output.nights > 3", status=3)
    assert '"final": true' not in done.stdout and "is false" in done.stderr


def test_it_cannot_go_with_rank(command):
    assert "--rank samples none" in command(*ASKED, "--rank", "lines.txt", status=1).stderr
