"""A reader on a real model's states, from labels to answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import SMALL_MODEL
from tests.support.fitting import fit
from tests.support.tools import shortlist
from tests.support.trips import SCHEMA, trips, write_lines


def test_a_reader_finds_cities_that_no_label_has_and_is_exact_under_load(client, tmp_path):
    task = fit(client, tmp_path, trips()[:24], schema=SCHEMA, sample_below=0).request
    assert client.generate("fly to Paris from Quito", task=task).value == {
        "from": "Quito",
        "to": "Paris",
    }

    def answer(number):
        if number % 4 == 0:
            return client.generate("Count", seed=number, max_tokens=4).text
        text = f"{trips()[number]['prompt']}{', thank you' * 40 * (number % 3)}"
        return [*client.generate(text, task=task).response.candidates]

    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(answer, range(8))] == [*map(answer, range(8))]


@pytest.mark.slow
def test_fit_brings_the_encoder_and_so_does_a_command_with_its_task(tmp_path):
    texts = {
        "money": "refund,invoice,charge,fee,payment",
        "delivery": "parcel,courier,box,post,van",
    }
    labels = [
        {"prompt": f"About the {word}", "expected": name}
        for name, words in texts.items()
        for word in words.split(",")
    ]
    write_lines(tmp_path / "labels.jsonl", labels)
    model, choices = ("--model", SMALL_MODEL, "--threads", "1"), "--choice money --choice delivery"
    line = f"fit labels.jsonl {choices} --sample-below 0 -o task.json"
    assert "needs a second --model" in shortlist(*line.split(), *model, cwd=tmp_path).stderr
    done = shortlist(
        "generate", "Where is my package?", "--task", "task.json", *model, cwd=tmp_path
    )
    assert done.stdout == "delivery\n"
