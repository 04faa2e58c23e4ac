"""The Hugging Face hub. Its client keeps downloads atomic, locked and resumable."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub

from shortlist.errors import SetupError


def list_files(repository: str) -> list[str]:
    with _reporting(repository):
        return huggingface_hub.list_repo_files(repository)


def download(repository: str, names: Sequence[str]) -> Path:
    """Returns the folder that holds the files, all of one commit.

    That is the commit of the first file, since a mirror may announce one that it does not serve.
    """
    with _reporting(repository):
        first = Path(huggingface_hub.hf_hub_download(repository, names[0]))
        commit = first.parents[names[0].count("/")].name
        patterns = [glob.escape(name) for name in names]
        return Path(
            huggingface_hub.snapshot_download(repository, revision=commit, allow_patterns=patterns)
        )


@contextmanager
def _reporting(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client lets its HTTP library's errors through.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise SetupError(f"cannot get {repository} from the hub: {cause}") from error
