"""Finds long runs of similar characters, which would crash or stall llama.cpp's pre-tokenizers.

Most pre-tokenizers use std::regex, which takes a stack frame per character of a match. Three of
them also take quadratic time on a run. A match is never much longer than a run.
"""

import math
import unicodedata
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shortlist.limits import MAX_RESCANNED_RUN, MAX_RUN
from shortlist.model.vocabulary import RefusedText

_LETTER, _MARK, _DIGIT, _SYMBOL, _SPACE, _OTHER_BLANK, _NEWLINE = (1 << bit for bit in range(7))
_VISIBLE = _LETTER | _MARK | _DIGIT | _SYMBOL
_BLANK = _SPACE | _OTHER_BLANK
_WHITESPACE_BEYOND_CATEGORY_Z = "\t\v\f\x85"


@dataclass(frozen=True)
class Run:
    name: str
    classes: int
    limit: int = MAX_RUN
    is_rescanned: bool = False
    """If so, time grows with the square of a run's length, and a text's runs share the limit."""


_WHITESPACE = Run("whitespace characters", _BLANK | _NEWLINE)
_USUAL = (
    Run("letters", _LETTER | _MARK),
    Run("digits", _DIGIT),
    _WHITESPACE,
    Run("symbols", _SYMBOL | _MARK | _NEWLINE),  # A match takes the newlines that follow them.
)
_UNSPACED = (Run("characters without a space", _VISIBLE),)
_UNUSUAL = {
    **dict.fromkeys(("bloom", "gpt3-finnish", "poro-chat", "viking", "whitespace"), _UNSPACED),
    "deepseek-llm": (*_USUAL, Run("spaces", _BLANK, MAX_RESCANNED_RUN, is_rescanned=True)),
    "exaone-moe": (*_USUAL, Run("letters and spaces", _LETTER | _MARK | _SPACE)),
    "jais-2": (*_USUAL, replace(_WHITESPACE, is_rescanned=True)),
    "superbpe": (Run("digits", _DIGIT, MAX_RESCANNED_RUN, is_rescanned=True),),
}
_WITH_A_SCANNER = (
    "a.x-4.0 chatglm-bpe codeshell command-r dbrx deepseek-r1-qwen exaone exaone4 f2llmv2 "
    "falcon-h1 falcon3 gemma4 gigachat glm4 glm5 gpt-2 granite-docling grok-2 hunyuan jais kimi-k2 "
    "kormo laguna lfm2 llama-bpe llama-v3 llama3 megrez mellum mellum2 midm-2.0 minerva-7b mpt "
    "olmo phi-2 pixtral qwen2 qwen35 refact sarvam-moe smaug-bpe smollm solar-open stablelm2 "
    "starcoder trillion"
)
"""llama.cpp scans these with hand-written loops, which handle a run of any length."""

RUNS_BY_PRE_TOKENIZER = dict.fromkeys(_WITH_A_SCANNER.split(), ()) | _UNUSUAL


def limited_runs(pre_tokenizer: str) -> tuple[Run, ...]:
    return RUNS_BY_PRE_TOKENIZER.get(pre_tokenizer, _USUAL)


def longest_run(text: str, runs: tuple[Run, ...]) -> int:
    """The length of the text's longest run. Raises RefusedText if a run is over its limit."""
    classes = _classes().take(np.frombuffer(text.encode("utf-32-le"), np.uint32), mode="clip")
    longest = 0
    for run in runs:
        breaks = np.flatnonzero(classes & run.classes == 0)
        lengths = np.diff(breaks, prepend=-1, append=len(classes)) - 1
        takes = f"this model's tokenizer takes at most {run.limit}"
        if (length := int(lengths.max())) > run.limit:
            raise RefusedText(f"has a run of {length} {run.name}; {takes}")
        if run.is_rescanned and (one := math.isqrt(lengths @ lengths)) > run.limit:
            raise RefusedText(f"has runs of {run.name} that cost as much as one of {one}; {takes}")
        longest = max(longest, length)
    return longest


@cache
def _classes() -> NDArray[np.uint8]:
    """Each code point's class. The last entry is unassigned, and stands for all higher ones."""
    return np.array([_class_of(chr(code)) for code in range(0x10000)], np.uint8)


def _class_of(character: str) -> int:
    category = unicodedata.category(character)[0]
    if character in "\r\n":
        return _NEWLINE
    if category == "Z" or character in _WHITESPACE_BEYOND_CATEGORY_Z:
        return _SPACE if character == " " else _OTHER_BLANK
    # llama.cpp has its own Unicode version, so only a character whose class is stable ends a run.
    was = unicodedata.ucd_3_2_0.category(character)
    if was == "Cn" or was[0] != category:
        return _VISIBLE
    return {"L": _LETTER, "M": _MARK, "N": _DIGIT}.get(category, _SYMBOL)
