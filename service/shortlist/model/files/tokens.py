"""Converts a checkpoint's tokenizer, or refuses one that llama.cpp would run differently.

tokenizer.json describes a pipeline of steps. llama.cpp has only whole pipelines, each under a name.
Both versions of that file are read: 2.0 has the same steps, some of them in other places.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import gguf
from pydantic import AliasPath, Field, NonNegativeInt, field_validator

from shortlist.errors import SetupError
from shortlist.model.files.families import Config
from shortlist.model.files.settings import Generation, Settings, Unsupported, read_settings

_SPACE = "▁"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_LOOKS_LIKE_A_CONTROL = re.compile("<[|\uff5c].*[|\uff5c]>")

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + _BLANKS
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA_3 = _WORDS + r"|\p{N}{1,3}|" + _REST
_QWEN_2 = _WORDS + r"|\p{N}|" + _REST
_TEKKEN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
    + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _BLANKS
)

_BYTE_LEVEL_PIPELINES = {
    (_GPT_2, "ByteLevel"): "gpt-2",
    ("Digits", _GPT_2, "ByteLevel"): "smollm",
    (_LLAMA_3, "ByteLevel"): "smaug-bpe",
    (_LLAMA_3, "ByteLevel", "ignore_merges"): "llama-bpe",
    (_TEKKEN, "ByteLevel", "ignore_merges"): "tekken",
    (_QWEN_2, "ByteLevel"): "qwen2",
    # llama.cpp skips the NFC step, so it reads a separate accent as it is written.
    ("NFC", _QWEN_2, "ByteLevel"): "qwen2",
}
_SENTENCEPIECE_PIPELINES = {
    ("Replace",): False,
    ("Prepend", "Replace"): True,
    ("Replace", "Prepend"): True,
    ("Metaspace",): True,
    ("Metaspace", "Split(before spaces)"): True,
    ("Metaspace(never)",): False,
}
"""Whether each puts a space before the text."""

_ENDS_BY_SPELLING = "</s> <|end|> <|endoftext|> <|end_of_text|> <|eom_id|> <|eot_id|> <|im_end|>"
"""llama.cpp ends an answer at these without being told."""


class _Piece(Settings):
    """A part of a post-processor's template. If it has neither field, it stands for the text."""

    spelling: str | None = Field(None, validation_alias=AliasPath("SpecialToken", "id"))
    ids: list[int] = Field(default=[])


class _Step(Settings):
    """A normalizer, pre-tokenizer or post-processor, with the fields of all the known types."""

    type: str
    normalizers: list["_Step"] = Field(default=[])
    pretokenizers: list["_Step"] = Field(default=[])
    processors: list["_Step"] = Field(default=[])
    pattern: dict[str, str | dict[str, str]] = Field(default={})
    behavior: str = "Isolated"
    invert: bool = False
    use_regex: bool = True
    add_prefix_space: bool | None = None
    individual_digits: bool = False
    content: str = ""
    prepend: str = ""
    replacement: str = ""
    prepend_scheme: str = "always"
    split: bool = True
    whitespace_match: str = "only_space"
    single: list[_Piece] = Field(default=[])


class _Model(Settings):
    type: str = "BPE"
    vocab: dict[str, NonNegativeInt]
    merges: list[str | tuple[str, str]]
    byte_level: bool = False
    byte_fallback: bool = False
    ignore_merges: bool = False
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None

    @field_validator("type")
    @classmethod
    def _only_bpe(cls, kind: str) -> str:
        if kind != "BPE":
            raise Unsupported(f"a {kind} tokenizer")
        return kind


class _Token(Settings):
    content: str
    special: bool = False


class _AddedToken(_Token):
    id: NonNegativeInt


class _Tokenizer(Settings):
    """tokenizer.json."""

    model: _Model
    added_tokens: list[_AddedToken] = Field(default=[])
    normalizer: _Step | None = None
    piece_normalizer: _Step | None = None
    pre_tokenizer: _Step | None = None
    post_processor: _Step | None = None


class _Roles(Settings):
    """tokenizer_config.json, or special_tokens_map.json."""

    added_tokens_decoder: dict[NonNegativeInt, _Token] = Field(default={})
    add_bos_token: bool | None = None
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    unk_token: str | _Token | None = None
    pad_token: str | _Token | None = None


def write_tokenizer(
    writer: gguf.GGUFWriter, folder: Path, config: Config, generation: Generation
) -> None:
    tokenizer = read_settings(folder / "tokenizer.json", _Tokenizer)
    roles = _read_roles(folder)
    model = tokenizer.model
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        raise Unsupported("a tokenizer that marks the inside or the end of a word")
    steps = list(_steps(tokenizer))
    # `byte_fallback` does not tell the two kinds apart: a byte-level tokenizer may set it too.
    is_byte_level = any(step.type == "ByteLevel" for step in steps)
    tokens, kinds = _tokens(tokenizer, roles, config.vocab_size, is_byte_level)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if is_byte_level:
        _write_byte_level(writer, model, steps)
    else:
        _write_sentencepiece(writer, model, steps, tokens, kinds)
    _write_roles(writer, tokens, roles, _first_tokens(tokenizer), config, generation)


def _read_roles(folder: Path) -> _Roles:
    """special_tokens_map.json is the older file, and only fills gaps."""
    older = read_settings(folder / "special_tokens_map.json", _Roles)
    newer = read_settings(folder / "tokenizer_config.json", _Roles)
    return older.model_copy(update={name: getattr(newer, name) for name in newer.model_fields_set})


def _flattened(step: _Step | None) -> Iterator[_Step]:
    if step and step.type == "Sequence":
        for inner in (*step.normalizers, *step.pretokenizers, *step.processors):
            yield from _flattened(inner)
    elif step:
        yield step


def _steps(tokenizer: _Tokenizer) -> Iterator[_Step]:
    """What happens to a text before it is merged. A ByteLevel step's own split comes apart."""
    yield from _flattened(tokenizer.normalizer)
    if tokenizer.piece_normalizer:
        yield tokenizer.piece_normalizer.model_copy(update={"split": False})
    for step in _flattened(tokenizer.pre_tokenizer):
        if step.type == "ByteLevel" and step.use_regex:
            yield _Step(type="Split", pattern={"Regex": _GPT_2})
        yield step
    if tokenizer.model.byte_level:
        yield _Step(type="ByteLevel")


def _pipeline(model: _Model, steps: Sequence[_Step]) -> tuple[str, ...]:
    return (*map(_described, steps), *["ignore_merges"] * model.ignore_merges)


def _described(step: _Step) -> str:
    """The step's type, with any setting that is not the usual one. A plain split is its regex."""
    # The known regexes match every character, so these two forms give the same pieces.
    keeps_matches = (step.behavior, step.invert) in (("Isolated", False), ("Removed", True))
    match step:
        case _Step(type="Split", pattern={"Regex": str(regex) | {"pattern": regex}}) if (
            keeps_matches
        ):
            return regex
        case _Step(type="Split", pattern={"String": "▁"}, behavior="MergedWithNext", invert=False):
            unusual = "before spaces"
        case _Step(type="ByteLevel", add_prefix_space=True):
            unusual = "add_prefix_space=true"
        case _Step(type="Digits", individual_digits=False):
            unusual = "individual_digits=false"
        case _Step(type="Prepend") if step.prepend != _SPACE:
            unusual = step.prepend
        case _Step(type="Replace") if (step.pattern, step.content) != ({"String": " "}, _SPACE):
            unusual = json.dumps(step.pattern)
        case _Step(type="Metaspace") if step.replacement != _SPACE:
            unusual = f"replacement={step.replacement}"
        case _Step(type="Metaspace") if step.whitespace_match != "only_space":
            unusual = f"whitespace_match={step.whitespace_match}"
        case _Step(type="Metaspace") if (
            "never" in (step.prepend_scheme, step.prepend) or step.add_prefix_space is False
        ):
            unusual = "never"
        case _:
            return step.type
    return f"{step.type}({unusual})"


def _unknown(pipeline: Sequence[str]) -> Unsupported:
    return Unsupported(f"a tokenizer with the steps [{', '.join(pipeline)}]")


def _write_byte_level(writer: gguf.GGUFWriter, model: _Model, steps: Sequence[_Step]) -> None:
    if not (name := _BYTE_LEVEL_PIPELINES.get(pipeline := _pipeline(model, steps))):
        raise _unknown(pipeline)
    letters = gguf.vocab.bytes_to_unicode()
    if model.byte_fallback and any(letter not in model.vocab for letter in letters.values()):
        raise Unsupported("a ByteLevel tokenizer that needs byte_fallback for some bytes")
    if not model.merges:
        raise Unsupported("a tokenizer with no merges")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model.merges])


def _write_sentencepiece(
    writer: gguf.GGUFWriter,
    model: _Model,
    steps: Sequence[_Step],
    tokens: Sequence[str],
    kinds: Sequence[int],
) -> None:
    if (pipeline := _pipeline(model, steps)) not in _SENTENCEPIECE_PIPELINES:
        raise _unknown(pipeline)
    if not model.byte_fallback:
        raise Unsupported("a tokenizer that has neither a ByteLevel step nor byte_fallback")
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(model.merges):
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), rank)
    splits = any(s.type == "Split" or (s.type == "Metaspace" and s.split) for s in steps)
    if splits and any(_SPACE in merged[1:] for merged in ranks):
        raise Unsupported("a tokenizer that splits at spaces, and also merges across them")
    # llama.cpp keeps no merges. It joins any two tokens that spell a third.
    for text, kind in zip(tokens, kinds, strict=True):
        if kind == gguf.TokenType.NORMAL and text not in ranks:
            cuts = range(1, len(text))
            if any(text[:cut] in model.vocab and text[cut:] in model.vocab for cut in cuts):
                raise Unsupported(f"a tokenizer with no merge for its token {text!r}")
    writer.add_tokenizer_model("llama")
    # llama.cpp first merges the pair whose token has the highest score.
    writer.add_token_scores([-float(ranks.get(token, len(model.merges))) for token in tokens])
    writer.add_add_space_prefix(_SENTENCEPIECE_PIPELINES[pipeline])


def _tokens(
    tokenizer: _Tokenizer, roles: _Roles, size: int, is_byte_level: bool
) -> tuple[list[str], list[int]]:
    added = roles.added_tokens_decoder | {token.id: token for token in tokenizer.added_tokens}
    if (last := max([*tokenizer.model.vocab.values(), *added], default=0)) >= size:
        raise SetupError(f"the tokenizer has token {last}, but config.json's vocab_size is {size}")
    tokens = [f"[PAD{token}]" for token in range(size)]
    kinds: list[int] = [gguf.TokenType.UNUSED] * size
    for text, token in tokenizer.model.vocab.items():
        is_byte = not is_byte_level and _BYTE.fullmatch(text)
        tokens[token], kinds[token] = text, gguf.TokenType["BYTE" if is_byte else "NORMAL"]
    for token, each in added.items():
        if each.special or _LOOKS_LIKE_A_CONTROL.fullmatch(each.content):
            tokens[token], kinds[token] = each.content, gguf.TokenType.CONTROL
        else:  # llama.cpp looks for it in the text as the user wrote it.
            text = each.content if is_byte_level else each.content.replace(_SPACE, " ")
            tokens[token], kinds[token] = text, gguf.TokenType.USER_DEFINED
    last_places = {text: token for token, text in enumerate(tokens)}
    for token, text in enumerate(tokens):
        if last_places[text] != token:  # llama.cpp would abort.
            raise SetupError(f"the tokenizer has {text!r} twice: {token} and {last_places[text]}")
    return tokens, kinds


def _first_tokens(tokenizer: _Tokenizer) -> list[str | int]:
    """The spellings or ids of the tokens that the post-processor puts before every text."""
    first: list[str | int] = []
    for step in _flattened(tokenizer.post_processor):
        for piece in takewhile(lambda piece: piece.spelling or piece.ids, step.single):
            first += [piece.spelling] if piece.spelling else piece.ids
    return first


def _write_roles(
    writer: gguf.GGUFWriter,
    tokens: Sequence[str],
    roles: _Roles,
    first: Sequence[str | int],
    config: Config,
    generation: Generation,
) -> None:
    def find(*candidates: str | _Token | int | list[int] | None) -> list[int]:
        """The tokens that exist, from spellings and ids, in order."""
        found: list[int] = []
        for each in candidates:
            if isinstance(each, str | _Token):
                text = each if isinstance(each, str) else each.content
                found += [tokens.index(text)] if text in tokens else []
            elif each is not None:
                found += each if isinstance(each, list) else [each]
        return [token for token in dict.fromkeys(found) if 0 <= token < len(tokens)]

    adds_bos = bool(first) if roles.add_bos_token is None else roles.add_bos_token
    starts = find(roles.bos_token, *first, config.bos_token_id)
    if adds_bos and (not starts or find(*first) not in ([], starts[:1])):
        raise Unsupported("a tokenizer that starts every text with something other than bos_token")
    if not (ends := find(roles.eos_token, generation.eos_token_id, config.eos_token_id)):
        raise SetupError("the model has no end token: tokenizer_config.json needs an eos_token")
    # GGUF has two more fields for a token that ends an answer.
    others = [token for token in ends[1:] if tokens[token] not in _ENDS_BY_SPELLING.split()]
    if others[2:]:
        raise Unsupported(f"a model with {len(ends)} end tokens, as llama.cpp would miss some")
    for add, candidates in (
        (writer.add_bos_token_id, starts),
        (writer.add_eos_token_id, ends),
        (writer.add_eom_token_id, others),
        (writer.add_eot_token_id, others[1:]),
        (writer.add_unk_token_id, find(roles.unk_token)),
        (writer.add_pad_token_id, find(roles.pad_token, config.pad_token_id)),
    ):
        if candidates:
            add(candidates[0])
    writer.add_add_bos_token(adds_bos)
