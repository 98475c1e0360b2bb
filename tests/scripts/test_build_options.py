"""Configures the builds that the scripts and CONTRIBUTING.md describe, and CI does not compile."""

import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def compile_commands(build, option):
    """Returns the command that compiles each file. Finding CUDA is slow, so it is left out."""
    no_cuda = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", no_cuda, option], check=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]): entry["command"].split() for entry in entries}


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_sanitizers_reach_every_file(tmp_path, sanitizers):
    commands = compile_commands(tmp_path, f"-DREKINDLE_SANITIZE={sanitizers}")
    assert ROOT / "cli/main.cc" in commands
    assert [file for file in commands if f"-fsanitize={sanitizers}" not in commands[file]] == []


def test_a_build_without_tests_compiles_none(tmp_path):
    commands = compile_commands(tmp_path, "-DREKINDLE_TESTS=OFF")
    assert ROOT / "cli/main.cc" in commands
    tests = (ROOT / "tests", tmp_path / "tests")
    assert [file for file in commands if any(map(file.is_relative_to, tests))] == []
