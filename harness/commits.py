"""Takes other commits of Shortlist from git, to compare the working tree with them."""

import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

from filelock import FileLock

from harness.servers import ROOT

DEPENDENCIES = [entry for entry in sys.path if entry.endswith("site-packages")]
"""The folders of our installed packages, for another commit to borrow."""


class MissingCommit(Exception):
    """The checkout is a shallow clone, or a copy without git's history."""


def resolve(commit: str) -> str:
    """The full hash of a commit."""
    command = ["git", "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if found.returncode:
        raise MissingCommit(f"needs a clone with the commit {commit}: try `git fetch --unshallow`")
    return found.stdout.strip()


def export(commit: str, folder: Path) -> Path:
    """Writes a commit's files into `folder`, and returns that folder."""
    archive = subprocess.check_output(["git", "archive", resolve(commit)], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def folder_of(commit: str) -> Path:
    """Where a commit's install and recordings are kept."""
    folder = ROOT / "build/commits" / resolve(commit)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def python_with(commit: str) -> Path:
    """A Python that has a commit installed, with its own kernels and our dependencies.

    The first call for a commit builds it.
    """
    folder = folder_of(commit)
    environment, python = folder / "venv", folder / "venv/bin/python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    with FileLock(folder / "lock"):
        if not (borrowed := packages / "borrowed.pth").exists():
            venv.create(environment, clear=True, symlinks=True)
            source = export(commit, folder / "source")
            pip = [sys.executable, "-m", "pip", "--python", str(python)]
            subprocess.run([*pip, "install", "--quiet", "--no-deps", str(source)], check=True)
            shutil.rmtree(source)
            # Python does not read the .pth files in these, which lead to the working tree.
            borrowed.write_text("\n".join(DEPENDENCIES))
    return python
