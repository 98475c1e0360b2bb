"""The shipped profiles with a near-memory unit, and the table of what it gains."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest

BINARY = os.environ.get("REKINDLE_BINARY", Path(__file__).parents[3] / "build/rekindle")
TABLE = f"{BINARY}-near-memory"


def test_the_table_agrees_with_a_simulated_run(tmp_path):
    rows = csv.DictReader(subprocess.check_output([TABLE, "mi100-pim"], text=True).splitlines())
    [row] = [row for row in rows if (row["batch"], row["context"]) == ("1", "4096")]
    report = tmp_path / "report.json"
    load = ["--input-tokens=3968", "--output-tokens=128", "--requests=1"]
    subprocess.run(
        [BINARY, "simulate", "--hardware=mi100-pim", *load, f"--json={report}"], check=True
    )
    [run] = json.loads(report.read_text())["runs"]
    assert 1e3 * run["itl_s"]["mean"] == pytest.approx(float(row["near_step_ms"]), rel=1e-3)


def test_the_table_needs_a_unit():
    refused = subprocess.run([TABLE, "h100"], capture_output=True)
    assert (refused.returncode, b"no near-memory unit" in refused.stderr) == (1, True)
