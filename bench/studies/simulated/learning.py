"""What adaptive eviction and each prediction give, with sessions that spill to slow storage."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.studies.runs import print_row, simulate_each
from bench.studies.simulated.retrieval import write_retrieval_trace
from bench.studies.simulated.scheduling import SAMSUNG_WINDOW, SLOW_STORAGE
from bench.studies.simulated.validate import SAMSUNG
from tests.harness.program import BUILD, Run

SPILLING = [SLOW_STORAGE, "--shared-cache=0"]
# The host cache is one GPU's share of an h100 node's.
ONE_GPU = [*SPILLING, "--gpus-per-node=1", "--host-cache=64GB"]
SEEDS = (1, 2, 3, 4)
TIERS = ("device", "host", "nvme", "shared")
PREDICTIONS = ("rhythm", "tool-call", "follows", "similar")
CACHES = {
    "LRU": ["--eviction=lru", "--prefetch=none"],
    "Adaptive": ["--eviction=adaptive", "--prefetch=none"],
    **{f"+ {name}": ["--eviction=adaptive", f"--prefetch={name}"] for name in PREDICTIONS},
    "Defaults": ["--eviction=adaptive"],
}


def describe(runs: list[Run], cache: str) -> str:
    wait_s = statistics.mean(run["transfer_wait_s"] for run in runs)
    ttft_s = statistics.mean(run["ttft_s"]["mean"] for run in runs)
    key = f"{cache.removeprefix('+ ')}_prefetch_precision"
    precisions = [run[key] for run in runs if key in run]
    used = f" ({statistics.mean(precisions):.0%})" if precisions else ""
    return f"{wait_s * 1e3:.0f}; {ttft_s * 1e3:.0f}{used}"


def compare(name: str, flags: list[str]) -> None:
    """Prints one row, with a cell for each cache. In `flags`, {seed} stands for the run's seed."""
    seeded = [[*(f.replace("{seed}", str(s)) for f in flags), f"--seed={s}"] for s in SEEDS]
    cells = [
        describe(simulate_each([[*load, *cache] for load in seeded]), label)
        for label, cache in CACHES.items()
    ]
    print_row(name, *cells)


def prefetching(conversations: Path, agents: Path) -> None:
    print("Mean wait for transfers, ms; mean TTFT, ms (the share of prefetched blocks used)")
    print_row("workload", *CACHES)
    documents = [*ONE_GPU, "--scenario=documents", "--warmup=400s", "--duration=400s"]
    compare("documents", [*documents, "--users=32"])
    with tempfile.TemporaryDirectory() as folder:
        for name, wander in (("retrieval", False), ("retrieval, at random", True)):
            trace = f"{folder}/retrieval-{{seed}}.jsonl"
            for seed in SEEDS:
                write_retrieval_trace(Path(trace.replace("{seed}", str(seed))), seed, wander)
            small = ["--device-cache=10GB", "--host-cache=32GB"]
            compare(name, [*ONE_GPU, *small, f"--trace={trace}", "--warmup=900s"])
    two_gpus = [*SPILLING, "--gpus-per-node=2", "--host-cache=128GB"]
    compare("agents", [*two_gpus, f"--trace={agents}", "--copies=0.6", "--warmup=900s"])
    window = ["--copies=0.4", "--warmup=900s", "--duration=900s"]
    compare("conversations", [*two_gpus, f"--trace={conversations}", *window])


def retention(conversations: Path, agents: Path) -> None:
    """Prints the percentage of tokens that hit in one cache of 512-token blocks."""
    replay = BUILD / "bench/micro/retention/bench_retention"
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            conversations: (1000, 3000, 10_000, 20_000, 30_000, 100_000),
            agents: (300, 1000, 2000, 3000, 3500, 10_000),
        }
        for seed in SEEDS:
            trace = Path(folder) / f"retrieval-{seed}.jsonl"
            write_retrieval_trace(trace, seed, wander=False)
            cases[trace] = (150, 300, 500, 700, 1000, 1500)
        for trace, sizes in cases.items():
            print(trace.name, flush=True)
            subprocess.run([replay, trace, *map(str, sizes)], check=True)


def against_lru(conversations: Path, agents: Path) -> None:
    """Compares the hit rates of whole simulated servers, whose last tier is too small."""
    print_row("workload", "device, host, NVMe, shared, GB", "LRU", "adaptive's lead")

    def sweep(name: str, flags: list[str], tiers: list[tuple[int, int, int, int]]) -> None:
        for sizes in tiers:
            caches = [f"--{t}-cache={gb}GB" for t, gb in zip(TIERS, sizes, strict=True)]
            server = [*flags, *caches, "--gpus-per-node=1", "--prefetch=none"]
            runs = simulate_each([[*server, f"--eviction={e}"] for e in ("lru", "adaptive")])
            lru, adaptive = (100 * run["cached_fraction"] for run in runs)
            print_row(name, ", ".join(map(str, sizes)), f"{lru:.1f}", f"{adaptive - lru:+.2f}")

    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "retrieval.jsonl"
        tiers = [(10, 0, 0, 0), (35, 0, 0, 0), (60, 0, 0, 0), (10, 32, 0, 0), (10, 64, 0, 0)]
        tiers += [(10, 12, 40, 0), (10, 12, 0, 40)]
        for name, seed, wander in (("retrieval", 1, False), ("retrieval, at random", 2, True)):
            write_retrieval_trace(trace, seed, wander)
            sweep(name, [f"--trace={trace}", "--block-tokens=256"], tiers)
    tiers = [(55, 0, 0, 0), (30, 100, 0, 0), (30, 30, 150, 0), (30, 30, 0, 150)]
    for trace, copies in ((agents, 0.2), (conversations, 0.15)):
        sweep(trace.name, [f"--trace={trace}", f"--copies={copies}", "--block-tokens=512"], tiers)
    tiers = [(20, 0, 0, 0), (10, 30, 0, 0), (10, 10, 60, 0)]
    sweep("chat", ["--scenario=chat", "--users=120", "--duration=300s"], tiers)
    documents = ["--scenario=documents", "--users=16", "--duration=600s", "--block-tokens=256"]
    sweep("documents", documents, tiers)


def rhythm() -> None:
    """Compares eviction policies on devices that hold only some of the users' documents."""
    print_row("users", "eviction", "from the device", "NVMe reads, GB/s", "mean TTFT, ms")
    for users in (240, 720):
        flags = [*SAMSUNG, *SAMSUNG_WINDOW, f"--users={users}"]
        names = ("lru", "adaptive")
        runs = simulate_each([[*flags, f"--eviction={name}"] for name in names])
        for name, run in zip(names, runs, strict=True):
            reads = f"{run['nvme_read_bytes_per_s'] / 1e9:.1f}"
            ttft = f"{run['ttft_s']['mean'] * 1e3:.0f}"
            print_row(users, name, f"{run['device_hit_fraction']:.0%}", reads, ttft)
