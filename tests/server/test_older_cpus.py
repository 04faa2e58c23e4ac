"""An install, such as the image's, may run on an older CPU than the one that built it."""

import platform
import sys

import pytest

from tests.support.tools import require, run

pytestmark = pytest.mark.slow

LIST_VARIANTS = """
from shortlist.model.kernels.library import variants
print(*(variant.name for variant in variants()))
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="emulates x86-64 Linux"
)
@pytest.mark.parametrize(
    ("cpu", "usable"),
    [("Nehalem", ["portable"]), ("IvyBridge", ["portable"]), ("Haswell", ["avx2", "portable"])],
)
def test_our_installed_kernels_load_and_offer_only_what_the_cpu_can_run(cpu, usable):
    require("qemu-x86_64")
    emulated = run("qemu-x86_64", "-cpu", cpu, sys.executable, "-c", LIST_VARIANTS)
    assert emulated.stdout.split() == usable
