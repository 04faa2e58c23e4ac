"""The install stops at once, and says why, where a dependency has no wheel."""

import ast
import platform
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from harness.servers import ROOT
from scripts import install


@pytest.fixture
def unmet(monkeypatch):
    def unmet(minor=11, libc=("glibc", "2.28"), system="Linux", machine="x86_64", no_gil=0):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "version_info", (3, minor, 0))
            patch.setattr(sysconfig, "get_config_var", lambda name: no_gil)
            patch.setattr(platform, "libc_ver", lambda: libc)
            patch.setattr(platform, "system", lambda: system)
            patch.setattr(platform, "machine", lambda: machine)
            return install.unmet_requirement()

    return unmet


@pytest.mark.parametrize(
    ("facts", "need"),
    [
        ({"minor": 15}, "3.11 to 3.14"),
        ({"minor": 14, "no_gil": 1}, "not a free-threaded build"),
        ({"libc": ("", "")}, "musl"),
        ({"libc": ("musl", "1.2.5")}, "musl"),
        ({"libc": ("glibc", "2.9")}, "glibc 2.28"),
        ({"machine": "riscv64"}, "x86-64"),
    ],
)
def test_a_platform_without_wheels_is_told_what_it_lacks(unmet, facts, need):
    assert need in unmet(**facts)


def test_the_script_and_the_package_accept_the_same_pythons(unmet):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for minor in range(6, 18):
        is_stated = f"3.{minor}" in SpecifierSet(project["requires-python"])
        on_a_mac = unmet(minor, libc=("", ""), system="Darwin", machine="arm64")
        assert (not unmet(minor)) == (not on_a_mac) == is_stated, minor


def test_a_python_that_is_too_old_can_still_read_the_script():
    assert ast.parse(Path(install.__file__).read_text(), feature_version=(3, 6)).body
