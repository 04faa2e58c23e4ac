"""The real frameworks, in their default modes. `make test-frameworks` builds their environment."""

import re
import shutil
from pathlib import Path

import pytest

from harness.servers import ROOT, Shortlist
from tests.support.calling import written
from tests.support.pages import BLOCK
from tests.support.scripted import MARK, saying, scripted_server
from tests.support.scripted_encoder import ScriptedEncoder
from tests.support.tools import ENVIRONMENT, run

HOME = ROOT / "build/frameworks"
PROGRAMS = sorted(Path(__file__).with_name("programs").glob("use_*"))
PAGE = (ROOT / "docs/frameworks.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))

TOOLS = ("weather", "Place", "PartialPlace", "final_result")
# The script sees which tools are offered, and whether the last message is a tool's result.
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% endfor %}"
    f"{MARK}{{% for name in {TOOLS} %}}"
    "{{ 1 if '\\n' ~ name in messages[0].content else 0 }}{% endfor %}"
    "{{ 'T' if '<tool_response>' in messages[-1].content else 'U' }}"
    "{{ '+' if '<tool_call>' in messages[0].content else '-' }}"
)


def script(text):
    offered = [name for name, flag in zip(TOOLS, text, strict=False) if flag == ord("1")]
    says = {
        **{f"U+{written((name, {'city': 'Oslo'}))}": 1 for name in offered},
        **{"U-Hello.": 1e9, 'U-{"city": "Oslo"}': 1},
        **dict.fromkeys(("T+It rains.", "T-It rains."), 1),
    }
    return saying(says)(text[len(TOOLS) :])


def execute(program, folder, address):
    """With nothing of the user's, and nothing from the network."""
    env = {
        **{"OPENAI_BASE_URL": f"http://{address}/v1", "OPENAI_API_KEY": "unused"},
        **{"HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "no_proxy": "127.0.0.1"},
        "OPENAI_AGENTS_DISABLE_TRACING": "true",
    }
    (folder / "node_modules").symlink_to(HOME / "node_modules")
    runner = "node" if program.suffix == ".mjs" else HOME / "bin/python"
    return run(runner, program, cwd=folder, env=env, timeout=200).stdout


@pytest.mark.parametrize("best_of", [None, 4])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_structure_tools_and_streams(program, best_of, tmp_path):
    network = {"default_best_of": best_of}
    with scripted_server(script=script, template=TEMPLATE, cells=8192, network=network) as scripted:
        execute(Path(shutil.copy(program, tmp_path)), tmp_path, scripted.addresses["http"])


def test_embeddings_and_reranking(tmp_path):
    others = {"embedder": ScriptedEncoder(), "reranker": ScriptedEncoder.reranker()}
    with scripted_server(others=others) as scripted:
        program = shutil.copy(PROGRAMS[0].with_name("retrieve.py"), tmp_path)
        execute(Path(program), tmp_path, scripted.addresses["http"])
    assert others["embedder"].texts[:2] == ["A cab, über 東京 😀", "  b\n"]


@pytest.fixture(scope="module")
def real(model_path):
    options = ("--model", model_path, "--http", "127.0.0.1:0", "--default-best-of", 8)
    with Shortlist(*options, env=ENVIRONMENT) as server:
        yield server


@pytest.mark.parametrize("name", SECTIONS)
def test_each_example_in_the_docs_runs_on_a_real_model(real, name, tmp_path):
    ((language, code),) = BLOCK.findall(SECTIONS[name])
    (program := tmp_path / {"python": "example.py", "js": "example.mjs"}[language]).write_text(code)
    before = len(real.events("request"))
    assert execute(program, tmp_path, real.address("http")).split()[-1] in ("good", "bad")
    assert {event["n"] for event in real.events("request")[before:]} == {8}
