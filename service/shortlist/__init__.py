"""The Shortlist server. Only the names in `__all__` are public: programs use `shortlist_client`."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import date
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from shortlist.errors import SetupError

if TYPE_CHECKING:
    from shortlist_client import Client, Rejected
else:

    def __getattr__(name: str) -> object:
        """Imports the client on demand: it loads gRPC, which the sandbox's workers never use."""
        if name != "Rejected":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from shortlist_client import Rejected

        return Rejected


__all__ = ["Rejected", "SetupError", "local"]
__version__ = "0.1.0"

_Reference = str | os.PathLike[str]


class _Settings(TypedDict, total=False):
    context: int
    threads: int
    gpu_layers: int
    replay: Literal["auto", "exact", "fast"]
    chat_template: str | os.PathLike[str]
    template_date: date
    max_running: int
    max_queued: int
    sequences: int
    cache_mb: int
    draft: bool


def local(
    model: _Reference | Sequence[_Reference] | None = None,
    *,
    timeout: float | None = None,
    **settings: Unpack[_Settings],
) -> "AbstractContextManager[Client]":
    """Loads a model or a list of them in this process, and gives a client. Leaving frees them.

    `model` and the settings are as the flags of `shortlist serve`, and `timeout` is the client's.
    Raises SetupError.
    """
    from shortlist.server.lifecycle import private_client  # Slow imports, which `import` is spared.
    from shortlist.server.settings import from_keywords

    return private_client(*from_keywords({**settings, "model": model}), timeout)
