"""Only the server has the model's tokenizer, so a worker asks it in the middle of a call."""

from dataclasses import dataclass
from multiprocessing.connection import Connection

from shortlist.model.vocabulary import RefusedText, Vocabulary


@dataclass(frozen=True)
class Tokenize:
    text: str

    def answer(self, vocabulary: Vocabulary) -> list[int] | RefusedText:
        try:
            return vocabulary.tokenize(self.text)
        except RefusedText as refusal:
            return refusal


@dataclass
class RemoteTokenizer:
    connection: Connection

    def __call__(self, text: str, /, *, parse_control: bool = False) -> list[int]:
        assert not parse_control
        self.connection.send(Tokenize(text))
        answer: list[int] | RefusedText = self.connection.recv()
        if isinstance(answer, RefusedText):
            raise answer
        return answer
