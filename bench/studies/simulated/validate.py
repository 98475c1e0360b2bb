"""Compares the simulator with what was measured on real hardware."""

import csv
from pathlib import Path

from bench.studies.runs import NO_TIERS, print_row, simulate, simulate_each

SAMSUNG = ["--hardware=samsung", "--scenario=documents"]


def against_h100(timings: Path) -> None:
    """Simulates one GPU under a closed loop of clients, and compares its time per token.

    The measured server neither sliced prompts to a latency target nor ordered them by cost.
    """
    with timings.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    alone = ["--gpus-per-node=1", "--without=step-budget", "--without=cost-order", *NO_TIERS]
    runs = simulate_each(
        [
            [
                *alone,
                f"--input-tokens={row['isl']}",
                f"--output-tokens={row['osl']}",
                f"--concurrency={row['batch_size']}",
                f"--requests={10 * int(row['batch_size'])}",
            ]
            for row in rows
        ]
    )
    print_row("in", "out", "clients", "measured ms", "simulated ms", "error")
    errors = []
    for row, run in zip(rows, runs, strict=True):
        measured, simulated = float(row["silicon_tpot_ms"]), 1e3 * run["itl_s"]["mean"]
        errors.append(abs(error := simulated / measured - 1))
        shape = row["isl"], row["osl"], row["batch_size"]
        print_row(*shape, f"{measured:.2f}", f"{simulated:.2f}", f"{error:+.1%}")
    print(f"mean error {sum(errors) / len(errors):.1%}, worst {max(errors):.1%}")


def against_samsung() -> None:
    round_robin = [*SAMSUNG, "--policy=round-robin"]
    users = [100, 120, 130, 140, 150, 160, 170, 180, 200, 240]
    window = ["--warmup=200s", "--duration=300s", "--cooldown=15s"]
    runs = simulate_each([[*round_robin, *NO_TIERS, *window, f"--users={n}"] for n in users])
    print_row("users, no offload", "output tokens/s", "p90 TTFT")
    for count, run in zip(users, runs, strict=True):
        print_row(count, f"{run['output_tokens_per_s']:.0f}", f"{run['ttft_s']['p90']:.2f} s")
    blocking = simulate(*round_robin, "--blocking-load-rate=8GB", "--users=240", "--find-capacity")
    print(f"with blocking loads at 8 GB/s: {blocking['capacity']:.0f} users")
