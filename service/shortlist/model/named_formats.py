"""The chat formats that are built into llama.cpp, which a GGUF file may name as its template."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import llama_cpp as llama

_NUL = "\ud802"
"""Stands in for the character that would end a C string. No request can hold it."""


@dataclass(frozen=True)
class NamedFormat:
    name: str

    def __call__(self, messages: Sequence[Mapping[str, Any]], opens_a_reply: bool) -> str:
        """Lays out each message's role and content, which are all that these formats know."""
        turns = [
            llama.llama_chat_message(_encoded(each["role"]), _encoded(each["content"]))
            for each in messages
        ]
        chat = (llama.llama_chat_message * len(turns))(*turns)
        arguments = (self.name.encode(), chat, len(chat), opens_a_reply)
        text: Any = ctypes.create_string_buffer(llama.llama_chat_apply_template(*arguments, b"", 0))
        llama.llama_chat_apply_template(*arguments, text, len(text))
        return str(text.raw, errors="surrogatepass").replace(_NUL, "\0")


@cache
def format_names() -> tuple[str, ...]:
    names = (ctypes.c_char_p * llama.llama_chat_builtin_templates(None, 0))()
    llama.llama_chat_builtin_templates(names, len(names))
    return tuple(name.decode() for name in names)


def _encoded(text: str) -> bytes:
    return text.replace("\0", _NUL).encode(errors="surrogatepass")
