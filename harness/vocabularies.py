"""A vocabulary that needs no model, for the tests and the benchmarks."""

from collections.abc import Callable, Sequence

from shortlist.model.vocabulary import Vocabulary


def longest_match_vocabulary(pieces: Sequence[bytes], end_tokens: tuple[int, ...]) -> Vocabulary:
    """Tokenizes by always taking the longest piece."""
    token_of: Callable[[bytes], int | None] = {p: t for t, p in enumerate(pieces) if p}.get
    longest = max(map(len, pieces))

    def tokenize(text: str, /, *, parse_control: bool = False) -> list[int]:
        data, tokens, start = text.encode(), [], 0
        while start < len(data):
            for end in range(min(len(data), start + longest), start, -1):
                if (token := token_of(data[start:end])) is not None:
                    tokens.append(token)
                    break
            start = end
        return tokens

    return Vocabulary(pieces, end_tokens, tokenize)
