"""The question-answering example, on its real models."""

import json
import sys
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.parse import quote_plus

import pytest

from harness.servers import ROOT, Process, fetch, free_port
from tests.support.tools import ENVIRONMENT

EXAMPLE = ROOT / "examples/answer_questions.py"


def test_the_example_is_under_60_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 60


@pytest.mark.slow
def test_it_answers_with_a_quotation_or_with_null():
    def ask(question):
        return json.loads(fetch(f"http://127.0.0.1:{port}/?q={quote_plus(question)}"))

    def first_answer():
        with suppress(URLError):
            return ask("Who will make the posters?")

    command = [sys.executable, EXAMPLE, "examples/minutes.md", port := free_port()]
    with Process(command, ENVIRONMENT) as service:
        found = service.wait_for(first_answer)
        assert found["answer"] == "Samuel Adeyemi" and found["answer"] in found["passage"]
        assert ask("What is the capital of Peru?") == {"answer": None}
        with pytest.raises(HTTPError, match="400"):
            ask("")
