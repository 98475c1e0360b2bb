"""Runs `rekindle simulate` for the figures of docs/understand/simulated-figures.md."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from bench.studies.runs import simulate
from bench.studies.simulated import checkpoints, cluster, near_memory
from bench.studies.simulated.cost import samsung_cost
from bench.studies.simulated.kv_types import samsung_8bit
from bench.studies.simulated.learning import against_lru, prefetching, retention, rhythm
from bench.studies.simulated.scheduling import (
    SAMSUNG_WINDOW,
    SLOW_STORAGE,
    mechanisms,
    queue_order,
    replay,
    samsung_capacity,
    slow_storage,
)
from bench.studies.simulated.validate import SAMSUNG, against_h100, against_samsung


def speed(trace: Path) -> None:
    thousand = ["--nodes=125", "--scenario=chat", "--users=20000", "--duration=60s"]
    for flags in ([f"--trace={trace}"], thousand):
        start = time.perf_counter()
        requests = simulate(*flags)["requests"]
        print(f"{' '.join(flags)}: {requests} requests in {time.perf_counter() - start:.1f} s")


def workloads(conversations: Path, agents: Path) -> dict[str, list[str]]:
    return {
        "conversations": [*replay(conversations), "--rate=8", "--duration=900s"],
        "agents": [*replay(agents), "--copies=3"],
        "agents, 3 GB/s": [*replay(agents), "--copies=3", SLOW_STORAGE],
        "documents": [*SAMSUNG, *SAMSUNG_WINDOW, "--users=780"],
    }


def main() -> None:
    studies: dict[str, Callable[[], None]] = {
        "h100": lambda: against_h100(given("timings")),
        "samsung-baselines": against_samsung,
        "speed": lambda: speed(given("trace")),
        "samsung": samsung_capacity,
        "samsung-8bit": samsung_8bit,
        "samsung-cost": samsung_cost,
        "queue-order": lambda: queue_order(given("trace"), args.rate, args.seeds),
        "slow-storage": lambda: slow_storage(given("trace"), args.rate, args.seeds),
        "mechanisms": lambda: mechanisms(workloads(given("trace"), given("agents"))),
        "prefetch": lambda: prefetching(given("trace"), given("agents")),
        "retention": lambda: retention(given("trace"), given("agents")),
        "against-lru": lambda: against_lru(given("trace"), given("agents")),
        "rhythm": rhythm,
        "routers": lambda: cluster.routers(on()),
        "routers-128": lambda: cluster.routers_128(on()),
        "no-tiers": lambda: cluster.no_tiers(on("trace", "agents")),
        "shared-alone": lambda: cluster.shared_alone(on("trace")),
        "disturbed": lambda: cluster.disturbed(on("trace", "agents")),
        "checkpoints": lambda: checkpoints.unbounded(traces(), args.exact),
        "resume-routing": lambda: checkpoints.routing(given("agents"), args.seeds),
        "in-memory": near_memory.in_memory,
        "host-attention": near_memory.host,
        "block-sizes": lambda: cluster.block_sizes(on("trace", "agents")),
    }
    parser = argparse.ArgumentParser("scripts/bench-simulate", description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--timings", type=Path, help="measured times of an H100 in a closed loop")
    parser.add_argument("--trace", type=Path, help="Mooncake's conversation trace, or another")
    parser.add_argument("--agents", type=Path, help="a trace of coding agents")
    parser.add_argument("--azure", type=Path, help="Azure's conversation trace, which has no reuse")
    parser.add_argument(
        "--seeds", type=int, default=1, help="runs at each step of a trace's search"
    )
    parser.add_argument("--exact", action="store_true", help="use 64-token blocks instead of 512")
    parser.add_argument("--rate", type=float, default=8, help="where a capacity search starts")
    args = parser.parse_args()

    def given(name: str) -> Path:
        path: Path | None = getattr(args, name)
        if path is None or not path.is_file():
            parser.error(f"{args.study} needs a file as --{name}")
        return path

    def traces() -> list[Path]:
        """Returns the traces with prefixes that the flags name."""
        names = [name for name in ("agents", "trace") if getattr(args, name)] or ["agents"]
        return [given(name) for name in names]

    def on(*needed: str) -> cluster.Experiments:
        """Sets up the `needed` traces or, if there are none, those that the flags name."""
        names = needed or [name for name in cluster.TUNED if getattr(args, name)] or ["trace"]
        return cluster.experiments({name: given(name) for name in names}, args.seeds, args.exact)

    studies[args.study]()


if __name__ == "__main__":
    main()
