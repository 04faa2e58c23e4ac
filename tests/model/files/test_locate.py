"""From a reference to weights that load: split files, conversion and damage."""

import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.servers import SMALL_MODEL, eventually
from shortlist.model.files.hub import download, list_files
from shortlist.model.files.locate import locate
from shortlist.model.files.names import HubReference
from shortlist.model.weights import Weights
from tests.support.tiny_models import write_tiny_model
from tests.support.tools import ENVIRONMENT, run, shortlist_process

LOCATE = "import sys; from shortlist.model.files.locate import locate; print(locate(sys.argv[1]))"


@pytest.fixture(scope="module")
def safetensors():
    reference = HubReference.parse(SMALL_MODEL)
    settings = [name for name in list_files(reference) if re.fullmatch(r"[^/]*\.json", name)]
    return str(download(reference, [*settings, "model.safetensors"]))


def located(reference, env, **options):
    return Path(run(sys.executable, "-c", LOCATE, reference, env=env, **options).stdout.strip())


def kill_when(reference, env, condition):
    command = [sys.executable, "-c", LOCATE, reference]
    with subprocess.Popen(command, env=ENVIRONMENT | env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(condition)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_split_model_is_fetched_whole_and_loads(hub, tmp_path):
    write_tiny_model(tmp_path / "m.gguf", "llama", split_max_tensors=8)
    hub.push({part.name: part.read_bytes() for part in tmp_path.glob("m-*.gguf")})
    first = locate("hf:o/r")
    assert first.name == "m-00001-of-00003.gguf" and Weights(first).trained_context == 4096


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"config.json": b'{"model_type": "gpt2"}'}, "convert_hf_to_gguf.py"), ({}, "no config.json")],
)
def test_what_cannot_be_converted_is_refused_before_its_weights_are_fetched(hub, settings, cause):
    hub.push(settings | {"model.safetensors": b"large"})
    done = shortlist_process("generate", "hi", "--model", "hf:o/r", env=hub.env, status=1)
    assert cause in done.stderr
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.slow
def test_conversion_survives_a_full_disk_a_kill_and_two_starts(safetensors, model_path, tmp_path):
    env = {"SHORTLIST_CACHE_DIR": str(tmp_path)}

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    done = shortlist_process(
        "generate", "hi", "--model", safetensors, env=env, preexec_fn=fill_disk, status=1
    )
    assert done.stderr.splitlines()[-1].startswith("error: cannot get the model")
    kill_when(safetensors, env, lambda: list(tmp_path.rglob("*.partial")))
    assert not list(tmp_path.rglob("*.gguf"))
    with ThreadPoolExecutor(2) as pool:
        (path,) = set(pool.map(located, [safetensors] * 2, [env] * 2))
    assert path.read_bytes() == model_path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "No such file"),
        (lambda path: path.write_text("<html>"), "not a GGUF file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-999]), "not within the file bounds"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "cannot load"),
    ],
)
def test_a_bad_model_file_is_one_line_and_status_1(tiny_model, tmp_path, damage, cause):
    damage(path := Path(shutil.copy(tiny_model, tmp_path)))
    done = shortlist_process("serve", "--model", path, "--listen", "127.0.0.1:0", status=1)
    (line,) = done.stderr.splitlines()
    assert cause in line and path.name in line
