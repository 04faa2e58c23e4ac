"""Each library's view of one vocabulary."""

from functools import cached_property
from typing import TYPE_CHECKING

from shortlist.constraints.backends.guidance import Guidance
from shortlist.constraints.backends.trie import Trie
from shortlist.model.vocabulary import Vocabulary

if TYPE_CHECKING:
    from shortlist.constraints.backends.kbnf import KbnfVocabulary


class Libraries:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.guidance = Guidance(vocabulary)
        self.vocabulary = vocabulary

    @cached_property
    def trie(self) -> Trie:
        return Trie(self.vocabulary.pieces)

    @cached_property
    def kbnf(self) -> "KbnfVocabulary":
        # Most servers never pay for it.
        from shortlist.constraints.backends.kbnf import KbnfVocabulary

        return KbnfVocabulary(self.vocabulary, self.guidance.certain_tokens)
