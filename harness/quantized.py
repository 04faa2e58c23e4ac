"""Models in other formats, made with llama.cpp's quantizer."""

import ctypes
from pathlib import Path

import llama_cpp

from harness.servers import ROOT
from shortlist.model.backend import native_log
from shortlist.model.files.locate import locate

MODELS = ROOT / "build/models"


def quantize(source: Path, kind: str, target: Path, *, pure: bool = False) -> Path:
    """`kind` is a file type such as Q4_K_M or ALL_F32. With `pure`, it mixes no other format in."""
    params = llama_cpp.llama_model_quantize_default_params()
    name = kind if kind.startswith("ALL_") else f"MOSTLY_{kind}"
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{name}")
    params.allow_requantize = True
    params.pure = pure
    with native_log.captured():
        if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
            raise RuntimeError(f"cannot quantize {source}: {native_log.cause()}")
    return target


def model_file(reference: str, kind: str | None) -> Path:
    """The model as Shortlist finds it, or else in that format, which is made once, in build/."""
    source = locate(reference)
    if kind is None:
        return source
    target = MODELS / f"{source.stem.removesuffix('-Q8_0')}-{kind}.gguf"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        quantize(source, kind, target.with_suffix(".part")).rename(target)
    return target
