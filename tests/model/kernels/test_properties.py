"""Builds and runs the property tests in this folder, for every variant that can run here."""

import platform
import subprocess
from pathlib import Path

import llama_cpp
import pytest

from harness.servers import ROOT
from shortlist.model.kernels.library import variants
from tests.support.tools import require, run, skip_outside_ci

HERE = Path(__file__).parent
NATIVE = [variant.name for variant in variants()]
ON_X86 = platform.machine() == "x86_64"
BUILDS = {
    "as shipped": ("-DCMAKE_BUILD_TYPE=Release", 600),
    "sanitized": (
        "-DCMAKE_C_FLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        100,
    ),
}
FOR_ARM = (
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
    "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
)
QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
# It needs ptrace, which qemu and containers lack.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}


def build(folder, *options):
    run("cmake", "-S", HERE, "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", 4)
    return folder / "check"


def require_all_to_hold(program, variant, seeds):
    passed = run(*program, variant, seeds, env=NO_LEAK_CHECK).stdout.split()
    assert passed == ["matmul", "attention", "softmax"][variant == "portable" :]


def has_simde():
    source = "#include <simde/x86/avx512/dpbusd.h>"
    return not subprocess.run(
        ["cc", "-E", "-"], input=source, text=True, capture_output=True
    ).returncode


@pytest.fixture(scope="module", params=BUILDS)
def for_this_cpu(request, tmp_path_factory):
    option, seeds = BUILDS[request.param]
    return build(tmp_path_factory.mktemp("check"), option), seeds


@pytest.mark.slow
@pytest.mark.parametrize("variant", NATIVE)
def test_the_variants_that_this_cpu_runs(for_this_cpu, variant):
    program, seeds = for_this_cpu
    require_all_to_hold([program], variant, seeds)


if ON_X86 and "avx512-vnni" not in NATIVE:

    @pytest.mark.slow
    @pytest.mark.parametrize("kind", BUILDS)
    def test_avx512_with_emulated_intrinsics(kind, tmp_path):
        if not has_simde():
            skip_outside_ci("needs SIMDe's headers")
        option, seeds = BUILDS[kind]
        program = build(tmp_path, option, "-DEMULATE_AVX512=ON")
        require_all_to_hold([program], "avx512-vnni", seeds // 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", BUILDS)
def test_arm_under_qemu(kind, tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    option, seeds = BUILDS[kind]
    program = build(tmp_path, option, *FOR_ARM)
    require_all_to_hold([*QEMU, "-cpu", "neoverse-n1", program], "neon-dotprod", seeds // 3)
    older = [*QEMU, "-cpu", "cortex-a53", program]
    require_all_to_hold(older, "portable", seeds // 10)
    run(*older, "neon-dotprod", 1, env=NO_LEAK_CHECK, status=2)


def test_our_account_of_ggml_agrees_with_its_headers():
    ours = ROOT / "service/shortlist/model/kernels/native"
    theirs = Path(llama_cpp.__file__).parents[1] / "include"
    run("cc", "-fsyntax-only", "-I", ours, "-I", theirs, HERE / "abi.c")
