"""Divides text of any script into words. A punctuation mark is a word too."""

import unicodedata

import regex

_WORD = regex.compile(
    r"""
    (?:[A-Za-z]++|[0-9]++)[ ]  # Most words, with their space, faster than the rules below.
    | [\s\x1c-\x1f]
    | (?: [وفبكل](?=[\p{Arabic}&&\p{L}]{3})  # "And", "by" and "to" are written onto the next word.
        | [ובהלמשכ](?=\p{WB=Hebrew_Letter}{3})
        | (?: [[\p{WB=ALetter}\p{WB=Hebrew_Letter}]--\p{Hangul}]+
              [\p{WB=Extend}\p{WB=Format}\u200d]* )+ (?:['\u2019]t\b)?
        | (?<=\p{L})['\u2019](?:[sdm]|ll|re|ve)\b
        | \d+(?:[.,'\u2019\u066b\u066c\uff0e]\d+)*
        | \p{WB=Katakana}+
        | \X  # Korean joins particles to its words, so each syllable stands alone, as in Chinese.
      ) \p{WB=Extend}*
    """,
    regex.VERBOSE | regex.VERSION1,
)


def pieces(text: str) -> list[str]:
    """Splits a text without loss. Each piece is a word, perhaps with its space, or whitespace."""
    return _WORD.findall(text)


def words(text: str) -> list[str]:
    """The words of a text, normalized so that width and composition make no difference."""
    return [
        word for piece in pieces(unicodedata.normalize("NFKC", text)) if (word := piece.strip())
    ]
