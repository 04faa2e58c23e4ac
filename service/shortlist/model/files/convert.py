"""Converts a folder of safetensors to a GGUF file, a few rows at a time."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf.utility import LocalTensor
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from shortlist.errors import SetupError
from shortlist.model.files.checkpoint import read_tensors, weight_files
from shortlist.model.files.encoders import (
    POSITIONS,
    EncoderConfig,
    describe_encoder,
    encoder_tensors,
    longest_text,
)
from shortlist.model.files.families import (
    GATE_AND_UP,
    Config,
    expected_tensors,
    read_config,
    rope_factors,
    write_shape,
)
from shortlist.model.files.names import PLAIN_LABELS, files_in, is_setting
from shortlist.model.files.settings import (
    Generation,
    read_settings,
    write_sampling,
    write_templates,
)
from shortlist.model.files.store import check_if_cached
from shortlist.model.files.tokens import write_tokenizer
from shortlist.model.quantize import quantize

Weight = NDArray[np.float32]

_PIECE = 1 << 20
"""About this many weights are in memory at once."""
_NEVER_ROUNDED = ("ffn_gate_inp.", "position_embd.", "token_types.", "cls.")
"""A rounded router would choose other experts. The rest are an encoder's, and are small."""


@dataclass(frozen=True)
class _Tensor:
    """A tensor of the GGUF file, and where its weights are."""

    name: str
    shape: tuple[int, ...]
    source: LocalTensor
    spans: tuple[range, ...]
    """Runs of rows in the source. A vector counts as a column."""
    head_size: int = 0
    """If set, each head's rows are put in the order in which llama.cpp rotates them."""


def check_settings(folder: Path, config: Config | EncoderConfig) -> None:
    """Makes every refusal that the tokenizer's and the other small files can show."""
    _describe(folder, config, "F32")


def convert(folder: Path, target: Path, label: str) -> None:
    names = files_in(folder)
    for name in filter(is_setting, names):
        check_if_cached(folder / name)
    expected = expected_tensors(config := read_config(folder))
    files = weight_files(folder, names, str(folder), expected)
    is_plain = label in PLAIN_LABELS
    writer = _describe(folder, config, label if is_plain else "F32")
    for name in files:
        check_if_cached(folder / name)
    found = read_tensors(folder, files, expected)
    if isinstance(config, EncoderConfig):
        tensors, factors = list(_of_encoder(found, config, longest_text(folder, config))), None
    else:
        tensors, factors = list(_arranged(found, config)), rope_factors(config)
    if is_plain:
        _write(writer, target, tensors, factors, Format[label])
        return
    # The quantizer reads a GGUF file. This one has no name, so not even SIGKILL leaves it behind.
    with TemporaryFile(dir=target.parent) as exact:
        _write(writer, Path(f"/dev/fd/{exact.fileno()}"), tensors, factors, None)
        del writer  # It holds the vocabulary.
        print(f"Quantizing to {label}.", file=sys.stderr)
        quantize(exact, target, label)


def _describe(folder: Path, config: Config | EncoderConfig, label: str) -> gguf.GGUFWriter:
    """Returns a writer that has all the metadata, and no file yet."""
    architecture = (
        config.family.architecture if isinstance(config, Config) else gguf.MODEL_ARCH.BERT
    )
    writer = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if label == "F32" else f"MOSTLY_{label}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if isinstance(config, EncoderConfig):
        describe_encoder(writer, folder, config)
        return writer
    write_shape(writer, config)
    generation = read_settings(folder / "generation_config.json", Generation)
    write_sampling(writer, generation)
    write_tokenizer(writer, folder, config, generation)
    write_templates(writer, folder)
    return writer


def _arranged(found: Mapping[str, LocalTensor], config: Config) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(config.family.architecture, config.num_hidden_layers)
    for theirs, source in found.items():
        rows = math.prod(source.shape[:-1]) if source.shape[1:] else source.shape[0]
        if theirs.endswith(GATE_AND_UP):  # Each expert has its gate's rows, and then the others.
            experts, both, width = source.shape
            layer, half = theirs.split(".")[2], both // 2
            for part, first in (("gate", 0), ("up", half)):
                spans = tuple(range(start, start + half) for start in range(first, rows, both))
                name = f"blk.{layer}.ffn_{part}_exps.weight"
                yield _Tensor(name, (experts, half, width), source, spans)
        else:
            name = str(names.get_name(theirs, (".weight", ".bias")))
            rotates = ".attn_q." in name or ".attn_k." in name
            head_size = config.head_size if rotates and config.family.rotates_neighbours else 0
            yield _Tensor(name, source.shape, source, (range(rows),), head_size)


def _of_encoder(
    found: Mapping[str, LocalTensor], config: EncoderConfig, positions: int
) -> Iterator[_Tensor]:
    """llama.cpp counts positions from 0, and takes as many as the longest text has."""
    for theirs, (name, shape) in encoder_tensors(config).items():
        rows = range(shape[0])
        if name == POSITIONS:
            rows = rows[config.first_position :][:positions]
        yield _Tensor(name, (len(rows), *shape[1:]), found[theirs], (rows,))


def _write(
    writer: gguf.GGUFWriter,
    path: Path,
    tensors: list[_Tensor],
    factors: Weight | None,
    wanted: Format | None,
) -> None:
    """With no wanted format, each matrix keeps the one that it has."""
    for tensor in tensors:
        kind = _storage(tensor, wanted)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
    if factors is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    with closing(writer):
        writer.write_header_to_file(path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        assert writer.fout
        (file,) = writer.fout  # The writer's own method takes only whole tensors.
        writer.write_padding(file, file.tell())
        console = Console(stderr=True)
        for tensor in track(
            tensors, "Converting", console=console, disable=not console.is_terminal
        ):
            for piece in _pieces(tensor):
                file.write(gguf.quantize(piece, _storage(tensor, wanted)).tobytes())
            writer.write_padding(file, file.tell())
        if factors is not None:
            file.write(factors.tobytes())
            writer.write_padding(file, file.tell())


def _storage(tensor: _Tensor, wanted: Format | None) -> Format:
    kind = Format[tensor.source.dtype] if wanted is None else wanted
    fills_blocks = tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
    is_exact = any(part in tensor.name for part in _NEVER_ROUNDED)
    return kind if tensor.shape[1:] and fills_blocks and not is_exact else Format.F32


def _pieces(tensor: _Tensor) -> Iterator[Weight]:
    """Reads, and does not map, so that a piece leaves memory once it is written."""
    place, kind = tensor.source.data_range, Format[tensor.source.dtype]
    width = tensor.shape[-1] if tensor.shape[1:] else 1
    row_bytes = width * gguf.GGML_QUANT_SIZES[kind][1]
    together = tensor.head_size or 1
    step = together * math.ceil(_PIECE / (together * width))
    with place.filename.open("rb") as file:
        for span in tensor.spans:
            file.seek(place.offset + span.start * row_bytes)
            for start in span[::step]:
                data = file.read(min(step, span.stop - start) * row_bytes)
                piece = gguf.dequantize(np.frombuffer(data, np.uint8), kind).reshape(-1, width)
                # A downloader may give a file its full length first, and fill it as bytes come.
                is_blank = tensor.name.endswith("norm.weight") and not piece.any()
                if is_blank or not np.isfinite(piece).all():
                    problem = "damaged or unfinished: it has blank or infinite weights"
                    raise SetupError(f"{place.filename} is {problem}")
                yield _interleave_halves(piece, tensor.head_size) if tensor.head_size else piece


def _interleave_halves(rows: Weight, head_size: int) -> Weight:
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
