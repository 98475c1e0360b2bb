import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = "inline double Half(int n) { return n / 2.0; }\n"
FAULTY = "inline double Half(int n) { return n / 2 * 1.0; }\n"


def checkout(root, header, flags=""):
    (root / "build").mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / ".clang-tidy", root)
    (root / "half.h").write_text(header)
    (root / "unit.cc").write_text('#include "half.h"\n')
    command = f"c++ -I{root} {flags} -o unit.o -c {root}/unit.cc"
    entry = {"directory": f"{root}/build", "file": f"{root}/unit.cc", "command": command}
    (root / "build/compile_commands.json").write_text(json.dumps([entry]))
    return root


def unity_checkout(root, sources):
    """Makes a checkout whose build compiles each source through a unity file of one target."""
    checkout(root, CLEAN)
    (root / "build/Unity").mkdir()
    entries = []
    for number, (name, text) in enumerate(sources.items()):
        (root / name).write_text(text)
        unity = root / f"build/Unity/unity_{number}_cxx.cxx"
        unity.write_text(f'#include "{root / name}"\n')
        entries.append({"file": str(unity), "command": f"c++ -Wall -o unit.o -c {unity}"})
    (root / "build/compile_commands.json").write_text(json.dumps(entries))
    return root


def tidy(root, *files):
    command = [sys.executable, ROOT / "scripts/checks/tidy.py", "--cache", root.parent / "c"]
    command += files or ["unit.cc"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_a_pass_is_shared_between_checkouts(tmp_path):
    assert "checking 1 of 1" in tidy(checkout(tmp_path / "a", CLEAN)).stdout
    assert "checking 0 of 1" in tidy(checkout(tmp_path / "b", CLEAN)).stdout


@pytest.mark.parametrize("file", ["unit.cc", "half.h"])
def test_a_fault_in_a_header_fails_every_time(tmp_path, file):
    assert tidy(checkout(tmp_path / "a", CLEAN), file).returncode == 0
    root = checkout(tmp_path / "a", FAULTY)
    for _ in range(2):
        result = tidy(root, file)
        assert result.returncode == 1
        assert "bugprone-integer-division" in result.stdout


def test_other_flags_or_config_are_checked_again(tmp_path):
    header = f"#ifdef HALF\n{FAULTY}#endif\n"
    assert tidy(checkout(tmp_path / "a", header)).returncode == 0
    assert tidy(checkout(tmp_path / "a", header, "-DHALF")).returncode == 1
    root = checkout(tmp_path / "a", header)
    (root / ".clang-tidy").write_text("Checks: 'bugprone-*'\n")
    assert "checking 1 of 1" in tidy(root).stdout


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (FAULTY, "bugprone-integer-division"),
        # Clang gives this warning only for a main file.
        ("namespace { const int kUnused = 1; }\n", "unused variable 'kUnused'"),
        ("static int Own() { return 2; }\n", "redefinition of 'Own'"),
    ],
)
def test_a_fault_among_joined_files_is_reported_at_its_own_line(tmp_path, second, message):
    first = "static int Own() { return 1; }\nint First() { return Own(); }\n"
    root = unity_checkout(tmp_path / "a", {"a.cc": first, "b.cc": f"// A comment.\n{second}"})
    result = tidy(root, "a.cc", "b.cc")
    assert result.returncode == 1
    assert any(x.startswith("b.cc:2:") and message in x for x in result.stdout.splitlines())
    assert tidy(root, "a.cc").returncode == 0


def test_a_change_to_any_joined_file_is_checked_again(tmp_path):
    root = unity_checkout(tmp_path / "a", {"a.cc": "int a;\n", "b.cc": CLEAN})
    assert tidy(root, "a.cc", "b.cc").returncode == 0
    assert "checking 0 of 2" in tidy(root, "a.cc", "b.cc").stdout
    (root / "b.cc").write_text(FAULTY)
    assert tidy(root, "a.cc", "b.cc").returncode == 1
