"""The defaults of `--sequences` and `--max-running`, which depend on the model."""

from shortlist.engine.kv import SEQUENCES_PER_JOB
from shortlist.errors import SetupError
from shortlist.server.settings import USUAL_MAX_RUNNING, USUAL_SEQUENCES, CapacitySettings

_SEQUENCES_PER_CALL = 3  # One for its prompt, and two for branches.
_FEWEST_RUNNING = 4  # Their sequences also let a call that is alone run eight branches.


def most_sequences(capacity: CapacitySettings) -> int:
    """Also refuses flags that contradict each other, before any download starts."""
    sequences = capacity.sequences or USUAL_SEQUENCES
    if capacity.max_running:
        _require_room(capacity.max_running, sequences)
    return sequences


def fewest_sequences(capacity: CapacitySettings) -> int:
    running = max(capacity.max_running or 0, _FEWEST_RUNNING)
    return capacity.sequences or min(running * _SEQUENCES_PER_CALL, USUAL_SEQUENCES)


def most_running(capacity: CapacitySettings, sequences: int, *, has_states: bool) -> int:
    if capacity.max_running:
        return capacity.max_running
    if has_states and sequences < USUAL_MAX_RUNNING * SEQUENCES_PER_JOB:
        return max(1, sequences // _SEQUENCES_PER_CALL)
    _require_room(USUAL_MAX_RUNNING, sequences)
    return USUAL_MAX_RUNNING


def _require_room(running: int, sequences: int) -> None:
    if (needed := running * SEQUENCES_PER_JOB) > sequences:
        raise SetupError(f"--max-running {running} needs --sequences {needed} or more")
