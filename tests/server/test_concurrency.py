"""`--sequences` and `--max-running` follow from the model, unless they are given."""

from contextlib import closing

import pytest
import typer
from typer.testing import CliRunner

from harness.architectures import Shape
from harness.servers import Shortlist, require_all_free
from shortlist.cli.app import with_groups
from shortlist.errors import SetupError
from shortlist.model import probe
from shortlist.model.weights import Weights
from shortlist.server.concurrency import fewest_sequences, most_running, most_sequences
from shortlist.server.settings import CapacitySettings
from tests.support.scripted import respond
from tests.support.tiny_models import write_tiny_model

STATE_BYTES = 3 * 32 * 128 * 128 * 4  # Three layers of 32 heads, each with a square of floats.


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    path = tmp_path_factory.mktemp("hybrid") / "hybrid.gguf"
    return write_tiny_model(path, "qwen35", Shape(layers=4, delta_value_heads=32))


def chosen(path, **given):
    capacity = CapacitySettings(**given)
    bounds = {"fewest": fewest_sequences(capacity), "most": most_sequences(capacity)}
    with closing(Weights(path, own_kernels=True)) as weights:
        sequences = probe.affordable_sequences(weights, 1, **bounds)
        return sequences, most_running(capacity, sequences, has_states=weights.has_recurrent_layers)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (20, 6)),
        ({"max_running": 2}, (20, 2)),
        ({"max_running": 16}, (48, 16)),
        ({"max_running": 48}, (96, 48)),
        ({"sequences": 2}, (2, 1)),
        ({"sequences": 32}, (32, 16)),
        ({"sequences": 24, "max_running": 12}, (24, 12)),
    ],
    ids=str,
)
def test_what_is_not_given_fits_a_hybrids_states(hybrid, given, expected):
    assert chosen(hybrid, **given) == expected


@pytest.mark.parametrize(("states", "expected"), [(10, (12, 4)), (50, (24, 8)), (500, (96, 16))])
def test_states_may_take_half_as_much_as_the_weights(hybrid, monkeypatch, states, expected):
    monkeypatch.setattr(probe, "_ALWAYS_AFFORDABLE_BYTES", 0)
    monkeypatch.setattr(Weights, "size", states * STATE_BYTES)
    assert chosen(hybrid) == expected


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
def test_models_with_small_states_or_none_keep_the_usual_defaults(architecture, tmp_path):
    path = write_tiny_model(tmp_path / "m.gguf", architecture, Shape(layers=3))
    assert chosen(path) == (96, 16)


def test_flags_that_conflict_are_refused_before_the_model_is_needed():
    with pytest.raises(SetupError, match="--max-running 49 needs --sequences 98"):
        most_sequences(CapacitySettings(max_running=49))


def test_the_command_tells_a_default_from_the_same_value_given():
    app, seen = typer.Typer(), []

    @app.command()
    @with_groups
    def serve(capacity: CapacitySettings):
        seen.append((capacity.sequences, capacity.max_running))

    CliRunner().invoke(app, [])
    CliRunner().invoke(app, ["--sequences", "96"], env={"SHORTLIST_MAX_RUNNING": "16"})
    assert seen == [(None, None), (96, 16)]


@pytest.mark.slow
def test_a_server_shows_what_it_chose_and_runs_any_n_in_it(hybrid):
    with Shortlist("--model", hybrid, "--threads", 1) as server, server.client() as client:
        (loaded,) = server.events("loaded")
        assert (loaded["sequences"], loaded["max_running"]) == (20, 6)
        assert client.server_info().limits.max_running == 6
        response = respond(client, "x", raw=True, n=24, regex="[a-z]{3}", seed=0)
        assert len({candidate.text for candidate in response.candidates}) > loaded["sequences"]
        require_all_free(server)
