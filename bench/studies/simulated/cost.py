"""What Samsung's server costs and draws with and without its NVMe, at assumed prices."""

import subprocess

from bench.studies.runs import PLAIN_CACHE, print_row, report
from bench.studies.simulated.validate import SAMSUNG
from tests.harness.program import BINARY, Run

PRICES = ["--buy-gpu=30000", "--buy-node=40000", "--buy-nvme-tib=200", "--price-kwh=0.12"]
PRICED = [*SAMSUNG, *PRICES, "--warmup=300s", "--duration=100s", "--cooldown=15s"]
ROUND_ROBIN = ["--policy=round-robin", "--blocking-load-rate=8GB"]
RATIOS = ("output_tokens_per_dollar", "estimated_watts", "estimated_output_tokens_per_joule")


def both(pair: tuple[Run, Run], key: str, form: str) -> str:
    return " → ".join(format({**run, **run["cost"]}[key], form) for run in pair)


def one_server(users: str, *flags: str) -> None:
    runs = report("simulate", *PRICED, *flags, "--compare-nvme", f"--users={users}")
    print_row("load", "within targets", "tokens/s", "$/M tokens", "watts", *RATIOS)
    half = len(runs) // 2
    for pair in zip(runs[half:], runs[:half], strict=True):
        plain, stored = pair
        print_row(
            plain["load"],
            both(pair, "slo_attainment", ".0%"),
            both(pair, "output_tokens_per_s", ".0f"),
            both(pair, "dollars_per_million_output_tokens", ".2f"),
            both(pair, "estimated_watts", ".0f"),
            *(f"{stored['cost'][key] / plain['cost'][key]:.3f}" for key in RATIOS),
        )


def samsung_cost() -> None:
    print("Without NVMe → with it, and their ratios. Round-robin, with loads that block the GPU:")
    one_server("100,160,180,200,240", *ROUND_ROBIN)
    print("Rekindle's router and scheduler:")
    one_server("100,160,180,190,200,240")
    search = ["--find-cheapest", "--users=60,120,240", "--try-nvme-cache=38TB", "--seeds=1"]
    if status := subprocess.run(
        [BINARY, "simulate", *PLAIN_CACHE, *PRICED, *search], check=False
    ).returncode:
        raise SystemExit(status)
