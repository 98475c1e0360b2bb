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
        ("core/a.cc", '#include "../net/server.h"', "from the project's root"),
        ("util/a.cc", "", "util is not a layer"),
    ],
)
def test_refuses(tmp_path, name, line, message):
    result = check(tmp_path, name, line)
    assert result.returncode == 1
    assert message in result.stdout
