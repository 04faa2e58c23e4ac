"""A regex for the texts that contain none of some strings.

The mask needs one because kbnf's own negation, `#ex`, lets some stops through.
"""

from collections.abc import Iterable, Sequence

_END = None
_NO_CHARACTER = r"[^\s\S]"
_State = str | None


def pattern_avoiding(stops: Sequence[str]) -> str:
    """Builds the automaton that searches for the stops, and eliminates its states one by one.

    There must be at least one.
    """
    edges = _search_automaton(stops)
    for state in sorted(edges.keys() - {""}, key=lambda state: (-len(state), state)):
        exits = edges.pop(state)
        loop = _repeated(exits.pop(state, None))
        for others in edges.values():
            if (entry := others.pop(state, None)) is not None:
                for target, leave in exits.items():
                    path = entry + loop + leave
                    others[target] = f"(?:{others[target]}|{path})" if target in others else path
    return _repeated(edges[""].get("")) + edges[""][_END]


def _search_automaton(stops: Sequence[str]) -> dict[str, dict[_State, str]]:
    """A state is the longest start of a stop that the text so far ends with."""
    starts = {stop[:length] for stop in stops for length in range(len(stop))}
    states = {start for start in starts if not any(stop in start for stop in stops)}
    alphabet = sorted(set().union(*stops))
    edges: dict[str, dict[_State, str]] = {}
    for state in sorted(states):
        moves: dict[str, list[str]] = {}
        for character in alphabet:
            text = state + character
            if not text.endswith(tuple(stops)):
                target = next(text[at:] for at in range(len(text) + 1) if text[at:] in states)
                moves.setdefault(target, []).append(character)
        restarting = moves.pop("", [])
        edges[state] = {
            _END: "",
            "": f"[^{_escaped(c for c in alphabet if c not in restarting) or _NO_CHARACTER}]",
            **{target: f"[{_escaped(characters)}]" for target, characters in moves.items()},
        }
    return edges


def _escaped(characters: Iterable[str]) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)


def _repeated(pattern: str | None) -> str:
    return f"(?:{pattern})*" if pattern else ""
