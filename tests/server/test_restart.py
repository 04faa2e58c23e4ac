import pytest

from harness.restart import rolling_restart


@pytest.mark.slow
def test_a_rolling_restart_fails_no_call_and_changes_no_answer(tiny_model):
    def call(client, seed):
        return client.generate("a", seed=seed, regex="[a-z]{100}", n=2).response.candidates

    outcomes = rolling_restart(["--model", tiny_model, "--threads", 1], call, callers=4, rounds=1)
    assert outcomes.keys() == {"answered"} and outcomes["answered"] >= 12
