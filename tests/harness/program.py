"""Finds the built program, and runs those of its commands that end by themselves."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("REKINDLE_BINARY", ROOT / "build/rekindle")).absolute()
BUILD = BINARY.parent
# This build of the CUDA module runs its kernels on the CPU. It exists only where nvcc is installed.
EMULATED_CUDA = BUILD / "tests/librekindle_cuda_emulated.so"

# One entry of "runs" in the JSON report of `rekindle bench` or `rekindle simulate`.
Run = dict[str, Any]


def run_rekindle(
    *words: object, home: Path | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs the program and captures its output. If `home` is given, its caches go there."""
    return subprocess.run(
        [BINARY, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=cwd,
        env={**os.environ, "XDG_CACHE_HOME": str(home)} if home else None,
    )


def reported_runs(*words: object) -> list[Run]:
    """Runs `bench` or `simulate`, which must succeed, and returns the runs of its report."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "report.json"
        command = [str(BINARY), *map(str, words), f"--json={file}"]
        if status := subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            raise SystemExit(status)
        return json.loads(file.read_text())["runs"]
