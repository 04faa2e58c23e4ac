"""The syntax `hf:owner/repo@revision:quant`."""

import re
from dataclasses import dataclass
from typing import Self

from shortlist.errors import SetupError

PREFIX = "hf:"

_DEFAULT_REVISION = "main"
_FORM = "hf:owner/repo[@revision][:quant or file]"
_REPOSITORY = re.compile(r"([\w.-]+/)?[\w.-]+")
# Git's rules for a name, as far as they keep it inside the cache, where it is a path.
_REVISION = re.compile(r"[^\s./\\][^\s/\\]*(/[^\s./\\][^\s/\\]*)*")


@dataclass(frozen=True)
class HubReference:
    repository: str
    revision: str = _DEFAULT_REVISION
    wanted: str = ""
    """A quant's label or a file's name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Git allows no colon in a revision, so the first one ends it, whatever its slashes."""
        source, _, wanted = text.removeprefix(PREFIX).partition(":")
        repository, at, revision = source.partition("@")
        if not _REPOSITORY.fullmatch(repository):
            problem = f"{repository!r} is not a repository's name"
        elif at and not _REVISION.fullmatch(revision):
            problem = f"{revision!r} is not a branch, tag or commit"
        elif "@" in wanted and not wanted.endswith(".gguf"):
            problem = "the revision comes before the colon"
        else:
            return cls(repository, revision or _DEFAULT_REVISION, wanted)
        raise SetupError(f"cannot read {text} as {_FORM}: {problem}")

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]

    @property
    def source(self) -> str:
        """The repository at its revision. It is a key in users' caches, so its form is fixed."""
        if self.revision == _DEFAULT_REVISION:
            return self.repository
        return f"{self.repository}@{self.revision}"

    @property
    def allows_conversion(self) -> bool:
        return self.wanted.upper() in ("", "Q8_0")
