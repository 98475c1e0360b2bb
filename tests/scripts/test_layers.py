import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = Path(__file__).parents[2] / "scripts/checks/layers.py"


def check(root, name, line):
    for path, text in ((root / "net/server.h", ""), (root / name, f"// Comment.\n{line}\n")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return subprocess.run([sys.executable, LAYERS, name], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("agent/hub/hub.cc", '#include "net/server.h"'),
        ("engine/cpu/matmul.cc", '#include "engine/backend.h"'),
        ("core/base/file.cc", '#include "absl/status/status.h"'),
        ("core/base/machine.cc", "#include <net/if.h>"),
        ("tests/core/file_test.cc", '#include "cli/setup/serve.h"'),
    ],
)
def test_allows(tmp_path, name, line):
    result = check(tmp_path, name, line)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("engine/a.cc", '#include "net/server.h"', "engine/a.cc:2: engine/ may not use net/"),
        ("engine/a.cu", "#  include <net/server.h>", "engine/ may not use net/"),
        ("controller/a.h", '#include "engine/step.h"', "controller/ may not use engine/"),
        ("cli/a.cc", '#include "tests/support/files.h"', "cli/ may not use tests/"),
        ("cli/a.cc", '#include "bench/micro/a.h"', "cli/ may not use bench/"),
        ("tools/load/a.cc", '#include "bench/micro/a.h"', "tools/ may not use bench/"),
        ("agent/a.cc", '#include "tools/load/a.h"', "agent/ may not use tools/"),
        ("core/a.cc", '#include "../net/server.h"', "from the project's root"),
        ("util/a.cc", "", "util is not a layer"),
    ],
)
def test_refuses(tmp_path, name, line, message):
    result = check(tmp_path, name, line)
    assert result.returncode == 1
    assert message in result.stdout


def check_files(root, includes):
    for name, header in includes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f'#include "{header}"\n')
    command = [sys.executable, LAYERS, *includes]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_names_each_include_of_a_cycle_between_libraries(tmp_path):
    includes = {
        "engine/backend.h": "engine/loop/engine.h",
        "engine/loop/engine.h": "engine/kv/retention/rates.h",
        "engine/kv/retention/rates.h": "engine/backend.h",
    }
    result = check_files(tmp_path, includes)
    assert result.returncode == 1
    assert sorted(line.split(", ")[0] for line in result.stdout.splitlines()) == [
        "engine/backend.h:1: engine/ uses engine/loop/",
        "engine/kv/retention/rates.h:1: engine/kv/ uses engine/",
        "engine/loop/engine.h:1: engine/loop/ uses engine/kv/",
    ]


def test_the_folders_within_a_library_may_use_each_other(tmp_path):
    includes = {
        "agent/cache/cache.h": "agent/cache/tiers/planner.h",
        "agent/cache/tiers/planner.h": "agent/cache/options.h",
    }
    result = check_files(tmp_path, includes)
    assert (result.returncode, result.stdout) == (0, "")


def test_refuses_a_crowded_folder(tmp_path):
    includes = {f"engine/cpu/file{n}.cc": "core/token.h" for n in range(18)}
    assert check_files(tmp_path, includes).returncode == 0
    result = check_files(tmp_path, {**includes, "engine/cpu/kernel.cu": "core/token.h"})
    assert result.returncode == 1
    assert "engine/cpu/ has 19 source files" in result.stdout
