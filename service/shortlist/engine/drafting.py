from dataclasses import dataclass, field


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    guesses: list = field(default_factory=list)


@dataclass
class SpareRows:
    rows: int
    sharers: int
    cost: object


class Drafter:
    def __init__(self, prompt, vocabulary):
        pass

    def draft(self, branch, spare):
        return Draft()
