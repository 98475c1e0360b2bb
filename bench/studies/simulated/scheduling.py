"""What the scheduler and the tiers achieve, and what each of their mechanisms contributes."""

from pathlib import Path

from bench.studies.runs import NO_TIERS, print_row, simulate, simulate_each
from bench.studies.simulated.validate import SAMSUNG
from tests.harness.program import Run

FIRST_COME = "--without=cost-order"
SLOW_STORAGE = "--storage-rate=3GB"
# Near capacity, the backlog of computing every document once takes minutes to clear.
SAMSUNG_WINDOW = ["--warmup=400s", "--duration=100s", "--cooldown=15s"]
MECHANISMS = (
    "cost-order",
    "step-budget",
    "overlap",
    "early-loads",
    "partial-admission",
    "restore-choice",
    "write-once",
    "prefix-sharing",
)


def replay(trace: Path) -> list[str]:
    return [f"--trace={trace}", "--policy=round-robin", "--warmup=900s", "--cooldown=15s"]


def capacity(*flags: str) -> float:
    return simulate(*flags, "--find-capacity")["capacity"]


def samsung_capacity() -> None:
    print_row("answer tokens", "users")
    for answer, start in ((64, 920), (128, 815), (256, 420)):
        users = capacity(*SAMSUNG, *SAMSUNG_WINDOW, f"--output-tokens={answer}", f"--users={start}")
        print_row(answer, f"{users:.0f}")


def queue_order(trace: Path, start_rate: float, seeds: int) -> None:
    most = capacity(*replay(trace), FIRST_COME, f"--rate={start_rate}", f"--seeds={seeds}")
    print(f"first come, first served has a capacity of {most:.2f} requests/s; at 90% of it:")
    print_row("seed", "order", "mean TTFT", "p99 TTFT")
    for seed in (1, 2, 3):
        load = [*replay(trace), f"--rate={0.9 * most}", f"--seed={seed}"]
        runs = simulate_each([[*load, FIRST_COME], load])
        for name, run in zip(("first come", "cost"), runs, strict=True):
            print_row(seed, name, *(f"{run['ttft_s'][key]:.3f} s" for key in ("mean", "p99")))


def slow_storage(trace: Path, start_rate: float, seeds: int) -> None:
    setups = {
        "no tiers": NO_TIERS,
        "storage at 3 GB/s": [SLOW_STORAGE],
        "the same, no host tier": [SLOW_STORAGE, "--host-cache=0"],
    }
    print_row("tiers", "requests/s")
    for name, flags in setups.items():
        most = capacity(*replay(trace), *flags, f"--rate={start_rate}", f"--seeds={seeds}")
        print_row(name, f"{most:.2f}")


def describe(run: Run) -> str:
    return f"{run['ttft_s']['mean']:.2f} s, {run['slo_attainment']:.0%}"


def mechanisms(workloads: dict[str, list[str]]) -> None:
    print("Mean TTFT, and the share of requests within both targets")
    print_row("without", *workloads)
    for name in ("", *MECHANISMS):
        without = [f"--without={name}"] if name else []
        runs = simulate_each([[*flags, *without] for flags in workloads.values()])
        print_row(name or "nothing", *map(describe, runs))
