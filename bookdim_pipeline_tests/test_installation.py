"""Tests of the supported Python version and of the script that creates the environment."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bookdim_pipeline_tests.helpers import write_file

ROOT = Path(__file__).parents[1]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
requires_shell = pytest.mark.skipif(sys.platform == "win32", reason="requires a POSIX shell")


def write_fake_program(path, version=""):
    """Write a program that prints `version` for `-c`, and otherwise its name and arguments."""
    script = f'#!/bin/sh\nif [ "$1" = -c ]; then echo {version}; else echo {path.name} "$@"; fi\n'
    write_file(path, script).chmod(0o755)


def run_create_venv(home):
    """Run the script with `home`/bin as the only directory on PATH. Its python3 is 3.15."""
    write_fake_program(home / "bin" / "python3", "3.15")
    for name in ("cat", "dirname"):
        (home / "bin" / name).symlink_to(shutil.which(name))
    command = [shutil.which("sh"), ROOT / "scripts" / "create_venv.sh", "target"]
    environment = {"PATH": str(home / "bin"), "HOME": str(home)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_requires_python_allows_only_the_tested_version():
    versions = ["3.13.9", "3.14.0", "3.14.8", "3.15.0"]
    allowed_versions = SpecifierSet(PROJECT["requires-python"]).filter(versions)
    assert list(allowed_versions) == [f"{PYTHON_VERSION}.0", f"{PYTHON_VERSION}.8"]


def test_dependencies_have_no_upper_bound():
    specifiers = [Requirement(line).specifier for line in PROJECT["dependencies"]]
    assert {clause.operator for specifier in specifiers for clause in specifier} == {">="}


@requires_shell
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (f"bin/python{PYTHON_VERSION}", f"python{PYTHON_VERSION} -m venv --clear target"),
        (f".pyenv/versions/{PYTHON_VERSION}.2/bin/python", "python -m venv --clear target"),
        ("bin/uv", f"uv venv --quiet --seed --clear --python {PYTHON_VERSION} target"),
    ],
)
def test_create_venv_skips_unsupported_python3(tmp_path, program, expected):
    write_fake_program(tmp_path / program, PYTHON_VERSION)
    process = run_create_venv(tmp_path)
    assert (process.returncode, process.stdout.strip()) == (0, expected)


@requires_shell
def test_create_venv_explains_how_to_install_missing_python(tmp_path):
    process = run_create_venv(tmp_path)
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert f"needs Python {PYTHON_VERSION}" in message and "python.org" in message
