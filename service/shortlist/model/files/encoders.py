"""The encoders that convert: embedding models and rerankers of BERT's family.

Besides config.json, they have the files of sentence-transformers, which say how a text's states
become its embedding or its score. The GGUF file carries tokenizer.json itself, because llama.cpp's
own tokenizers split Korean, Hindi and other scripts otherwise.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
from pydantic import AliasChoices, AliasPath, Field, NonNegativeInt, RootModel
from tokenizers import Tokenizer, normalizers

from shortlist.errors import SetupError
from shortlist.model.files.names import NORMALIZES, POOLING_SETTINGS, SIGMOID
from shortlist.model.files.settings import (
    CommonConfig,
    Count,
    Expected,
    Layers,
    Positive,
    Settings,
    Shapes,
    Unsupported,
    read_settings,
)
from shortlist.text_files import read_text

POSITIONS = "position_embd.weight"

_BERT_LAYER = {
    "attn_q": "attention.self.query",
    "attn_k": "attention.self.key",
    "attn_v": "attention.self.value",
    "attn_output": "attention.output.dense",
    "attn_output_norm": "attention.output.LayerNorm",
    "ffn_up": "intermediate.dense",
    "ffn_down": "output.dense",
    "layer_output_norm": "output.LayerNorm",
}
_DISTILBERT_LAYER = {
    "attn_q": "attention.q_lin",
    "attn_k": "attention.k_lin",
    "attn_v": "attention.v_lin",
    "attn_output": "attention.out_lin",
    "attn_output_norm": "sa_layer_norm",
    "ffn_up": "ffn.lin1",
    "ffn_down": "ffn.lin2",
    "layer_output_norm": "output_layer_norm",
}
_PREFIX = re.compile(r"^(bert|roberta|distilbert)\.")
_OLD_SUFFIXES = {"gamma": "weight", "beta": "bias"}
_UNUSED = re.compile(r"position_ids|token_type_ids|^(pooler|cls|lm_head)\.|^vocab_")
"""Buffers, and the heads that a model was pretrained with."""
_POOLINGS = {
    "mean": gguf.PoolingType.MEAN,
    "cls": gguf.PoolingType.CLS,
    "lasttoken": gguf.PoolingType.LAST,
}


@dataclass(frozen=True)
class _Family:
    head: tuple[str, str] | None
    """A reranker's two layers. None if llama.cpp does not have the activation between them."""
    layers: str = "encoder.layer"
    layer: Mapping[str, str] | None = None
    """A layer's parts by llama.cpp's names, if they are not BERT's."""
    has_token_types: bool = True
    counts_from_padding: bool = False
    """Whether the first position is the one after the padding token's id."""


_ROBERTA = _Family(("classifier.dense", "classifier.out_proj"), counts_from_padding=True)
ENCODER_FAMILIES = {
    "bert": _Family(("pooler.dense", "classifier")),
    "distilbert": _Family(None, "transformer.layer", _DISTILBERT_LAYER, has_token_types=False),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), _ROBERTA),
}
"""By config.json's `model_type`."""


def _also(*names: str | AliasPath, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **options)


class EncoderConfig(CommonConfig):
    """config.json, for an encoder. Where a field has two names, the second is DistilBERT's."""

    hidden_size: Count = _also("hidden_size", "dim")
    intermediate_size: Count = _also("intermediate_size", "hidden_dim")
    num_hidden_layers: Layers = _also("num_hidden_layers", "n_layers")
    num_attention_heads: Count = _also("num_attention_heads", "n_heads")
    hidden_act: str = _also("hidden_act", "activation", default="gelu")
    layer_norm_eps: Positive = 1e-12
    type_vocab_size: Count = 2
    pad_token_id: NonNegativeInt | None = None
    position_embedding_type: str = "absolute"
    is_decoder: bool = False
    id2label: dict[str, str] = Field(default={"0": "", "1": ""})
    activation_fn: str | None = _also(
        AliasPath("sentence_transformers", "activation_fn"),
        "sbert_ce_default_activation_function",
        default=None,
    )

    @property
    def family(self) -> _Family:
        return ENCODER_FAMILIES[self.model_type]

    @property
    def is_reranker(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.architectures or [])

    @property
    def first_position(self) -> int:
        padding = 1 if self.pad_token_id is None else self.pad_token_id
        return padding + 1 if self.family.counts_from_padding else 0

    @property
    def positions(self) -> int:
        return self.max_position_embeddings - self.first_position


class _Module(Settings):
    type: str


class _Modules(Settings, RootModel[list[_Module]]):
    """modules.json: the steps from a text to its embedding."""


class _Pooling(Settings, extra="allow"):
    """Older files have a switch for each mode, such as `pooling_mode_cls_token`."""

    pooling_mode: str | list[str] | None = None

    @property
    def modes(self) -> list[str]:
        if mode := self.pooling_mode:
            return [mode] if isinstance(mode, str) else mode
        switches = (re.fullmatch("pooling_mode_(.+?)(_tokens?)?", name) for name, on in self if on)
        return [switch[1] for switch in switches if switch]


class _Reading(Settings):
    """sentence_bert_config.json, or tokenizer_config.json."""

    longest: Positive | None = _also("max_seq_length", "model_max_length", default=None)
    do_lower_case: bool | None = None


class _Usage(Settings):
    """config_sentence_transformers.json."""

    activation_fn: str | None = None
    default_prompt_name: str | None = None
    prompts: dict[str, str] = Field(default={})


def check_encoder_config(config: EncoderConfig, path: Path) -> None:
    if feature := _unsupported_feature(config):
        raise Unsupported(f"a {config.model_type} model with {feature}")
    if config.hidden_size % config.num_attention_heads:
        raise SetupError(f"{path}: num_attention_heads does not divide hidden_size")
    if config.positions < 1:
        raise SetupError(f"{path}: pad_token_id leaves none of the max_position_embeddings")


def _unsupported_feature(config: EncoderConfig) -> str | None:
    for name in config.architectures or []:
        if not name.endswith(("Model", "MaskedLM", "PreTraining", "ForSequenceClassification")):
            return f"the head of {name}, which neither embeds nor reranks"
    if config.is_reranker and len(config.id2label) != 1:
        return f"{len(config.id2label)} labels, where a reranker has one score"
    if config.is_reranker and not config.family.head:
        return "a reranker's head"
    if config.hidden_act not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
        return f"the activation {config.hidden_act!r}"
    if config.position_embedding_type != "absolute":
        return f"{config.position_embedding_type!r} positions"
    return "causal attention" if config.is_decoder else None


def describe_encoder(writer: gguf.GGUFWriter, folder: Path, config: EncoderConfig) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(longest_text(folder, config))
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    writer.add_token_type_count(config.type_vocab_size if config.family.has_token_types else 1)
    writer.add_tokenizer_model("none")
    writer.add_string(gguf.Keys.Tokenizer.HF_JSON, _tokenizer(folder, config))
    usage = read_settings(folder / "config_sentence_transformers.json", _Usage)
    if usage.prompts.get(usage.default_prompt_name or ""):
        raise Unsupported("an encoder that puts a default prompt before every text")
    steps = _steps(folder, config)
    if config.is_reranker:
        activation = (usage.activation_fn or config.activation_fn or "Sigmoid").rpartition(".")[2]
        if activation not in ("Sigmoid", "Identity"):
            raise Unsupported(f"a reranker with the activation {activation!r}")
        writer.add_pooling_type(gguf.PoolingType.RANK)
        writer.add_bool(SIGMOID, activation == "Sigmoid")
    else:
        writer.add_pooling_type(_pooling(folder) if steps else gguf.PoolingType.MEAN)
        writer.add_bool(NORMALIZES, "Normalize" in steps)


def longest_text(folder: Path, config: EncoderConfig) -> int:
    """In tokens. A model may have been trained on shorter texts than it has positions for."""
    files = ("sentence_bert_config.json", "tokenizer_config.json")
    stated = (read_settings(folder / name, _Reading).longest for name in files)
    return int(min(next(filter(None, stated), config.positions), config.positions))


def _steps(folder: Path, config: EncoderConfig) -> list[str]:
    """With none stated, sentence-transformers takes the mean of the states as it is."""
    if not (path := folder / "modules.json").is_file():
        return []
    steps = [module.type.rpartition(".")[2] for module in read_settings(path, _Modules).root]
    pooled = ["Transformer", "Pooling"]
    if steps not in ([["Transformer"]] if config.is_reranker else [pooled, [*pooled, "Normalize"]]):
        raise Unsupported(f"an encoder with the modules [{', '.join(steps)}]")
    return steps


def _pooling(folder: Path) -> gguf.PoolingType:
    if not (path := folder / POOLING_SETTINGS).is_file():
        raise SetupError(f"{folder} has no {POOLING_SETTINGS}, which its modules.json needs")
    match read_settings(path, _Pooling).modes:
        case [mode] if mode in _POOLINGS:
            return _POOLINGS[mode]
        case modes:
            raise Unsupported(f"an encoder with the pooling [{', '.join(modes)}]")


def _tokenizer(folder: Path, config: EncoderConfig) -> str:
    """tokenizer.json, with the changes of case that the other files ask for."""
    if not (path := folder / "tokenizer.json").is_file():
        raise SetupError(f"{folder} has no {path.name}, which conversion needs")
    own = read_settings(folder / "tokenizer_config.json", _Reading).do_lower_case
    try:
        tokenizer = Tokenizer.from_str(read_text(path))
        if isinstance(tokenizer.normalizer, normalizers.BertNormalizer) and own is not None:
            tokenizer.normalizer.lowercase = own
        if read_settings(folder / "sentence_bert_config.json", _Reading).do_lower_case:
            steps = filter(None, [normalizers.Lowercase(), tokenizer.normalizer])
            tokenizer.normalizer = normalizers.Sequence([*steps])
        last = max(tokenizer.compile().get_vocab().values(), default=0)
    except ValueError as error:
        raise SetupError(f"cannot read {path}: {error}") from error
    if last >= (size := config.vocab_size):
        raise SetupError(f"the tokenizer has token {last}, but config.json's vocab_size is {size}")
    return tokenizer.to_str()


class EncoderTensor(NamedTuple):
    name: str
    """As llama.cpp knows it."""
    shape: tuple[int, ...]


def encoder_tensors(config: EncoderConfig) -> dict[str, EncoderTensor]:
    """The checkpoint's tensors, by Transformers' names."""
    family, width, inner = config.family, config.hidden_size, config.intermediate_size
    tensors: dict[str, EncoderTensor] = {}

    def table(theirs: str, ours: str, rows: int) -> None:
        tensors[f"embeddings.{theirs}_embeddings.weight"] = EncoderTensor(ours, (rows, width))

    def with_bias(theirs: str, ours: str, *shape: int) -> None:
        tensors[f"{theirs}.weight"] = EncoderTensor(f"{ours}.weight", shape)
        tensors[f"{theirs}.bias"] = EncoderTensor(f"{ours}.bias", shape[:1])

    table("word", "token_embd.weight", config.vocab_size)
    table("position", POSITIONS, config.max_position_embeddings)
    if family.has_token_types:
        table("token_type", "token_types.weight", config.type_vocab_size)
    with_bias("embeddings.LayerNorm", "token_embd_norm", width)
    shapes: Shapes = {"ffn_up": (inner, width), "ffn_down": (width, inner)}
    for number in range(config.num_hidden_layers):
        for ours, theirs in (family.layer or _BERT_LAYER).items():
            shape = (width,) if ours.endswith("norm") else shapes.get(ours, (width, width))
            with_bias(f"{family.layers}.{number}.{theirs}", f"blk.{number}.{ours}", *shape)
    if config.is_reranker and family.head:
        with_bias(family.head[0], "cls", width, width)
        with_bias(family.head[1], "cls.output", 1, width)
    return tensors


def expected_of_encoder(config: EncoderConfig) -> Expected:
    shapes = {theirs: tensor.shape for theirs, tensor in encoder_tensors(config).items()}

    def full_name(saved: str) -> str | None:
        part, dot, suffix = _PREFIX.sub("", saved).rpartition(".")
        name = part + dot + _OLD_SUFFIXES.get(suffix, suffix)
        return name if name in shapes or not _UNUSED.search(name) else None

    return Expected(shapes, full_name)
