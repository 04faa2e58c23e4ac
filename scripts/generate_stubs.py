"""Writes the Python stubs for the proto, or with --check fails if the committed ones are stale."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "shortlist_client/v1"


def generate(out: Path) -> None:
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # Mapping the folder makes the stubs import each other from the client's package.
    source = [f"-I{PACKAGE}={ROOT / 'proto/shortlist/v1'}", f"{PACKAGE}/shortlist.proto"]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", *outputs, *source],
        env=os.environ | {"PATH": plugins},
        check=True,
    )


def check(committed: Path) -> None:
    with tempfile.TemporaryDirectory() as fresh:
        generate(Path(fresh))
        for stub in Path(fresh, PACKAGE).iterdir():
            if stub.read_bytes() != (committed / PACKAGE / stub.name).read_bytes():
                sys.exit(f"{stub.name} is stale: run `make proto`")


if __name__ == "__main__":
    (check if "--check" in sys.argv else generate)(ROOT / "clients/python")
