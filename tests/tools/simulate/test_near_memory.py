"""The shipped profiles with a near-memory unit, and the table of what it gains."""

import csv
import subprocess

import pytest

from tests.harness.program import BINARY, reported_runs

TABLE = f"{BINARY}-near-memory"


def test_the_table_agrees_with_a_simulated_run():
    rows = csv.DictReader(subprocess.check_output([TABLE, "mi100-pim"], text=True).splitlines())
    [row] = [row for row in rows if (row["batch"], row["context"]) == ("1", "4096")]
    load = ["--input-tokens=3968", "--output-tokens=128", "--requests=1"]
    [run] = reported_runs("simulate", "--hardware=mi100-pim", *load)
    assert 1e3 * run["itl_s"]["mean"] == pytest.approx(float(row["near_step_ms"]), rel=1e-3)


def test_the_table_needs_a_unit():
    refused = subprocess.run([TABLE, "h100"], capture_output=True)
    assert (refused.returncode, b"no near-memory unit" in refused.stderr) == (1, True)
