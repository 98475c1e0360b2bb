"""Compares a real server with what `rekindle simulate` predicts from the doctor's profile."""

import subprocess
from pathlib import Path

from bench.studies.runs import print_row, report, simulate
from bench.studies.serve.served import serve
from tests.harness.program import BINARY

CACHES = ("--device-cache=1Gi", "--host-cache=1Gi", "--nvme-cache=4Gi")
LOADS = (
    "--input-tokens=256 --output-tokens=64 --concurrency=1 --requests=12",
    "--input-tokens=256 --output-tokens=64 --concurrency=16 --requests=48",
    "--input-tokens=1500 --output-tokens=32 --concurrency=4 --requests=32",
    "--input-tokens=400 --output-tokens=50 --rate=1 --requests=20",
)


def measure_prediction(model: Path, disk: Path) -> None:
    profile = disk / "profile.yaml"
    doctor = [str(BINARY), "doctor", str(model), "--device=cpu", f"--nvme-dir={disk}"]
    subprocess.run([*doctor, f"--profile={profile}"], stdout=subprocess.DEVNULL, check=True)
    print("Measured → simulated")
    print_row("load", "output tokens/s", "median TTFT, ms")
    with serve(model, disk / "prediction", *CACHES) as server:
        for seed, load in enumerate(LOADS):
            flags = [*load.split(), f"--seed={seed}"]
            predicted = simulate(f"--hardware={profile}", *CACHES, *flags)
            (real,) = report("bench", server.url, "--route=token-ids", *flags)
            pairs = (
                [run["output_tokens_per_s"] for run in (real, predicted)],
                [run["ttft_s"]["p50"] * 1e3 for run in (real, predicted)],
            )
            print_row(load, *(f"{a:,.1f} → {b:,.1f} ({b / a - 1:+.0%})" for a, b in pairs))
