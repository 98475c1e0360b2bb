"""Compares Rekindle's placement with that of other routers, each at its best settings."""

from dataclasses import dataclass, replace
from pathlib import Path

from bench.studies.runs import print_row, report
from tests.harness.program import Run

STEP = 1.015  # A search finds a capacity to within this factor.
# Large blocks make a run several times faster. Mooncake's format names prefixes in pieces of this
# size, so they lose few hits. A trace without reuse has short prompts, which they would not suit.
LARGE_BLOCKS = "--block-tokens=512"
REKINDLE = "rekindle"

# Each string is a router's name, followed by its settings. These are tried on every trace.
BALANCING = (
    "round-robin",
    "dynamo",
    "dynamo prefill-weight=0.3",
    "dynamo prefill-weight=4",
    "dynamo prefill-weight=16",
    "llm-d",
    "llm-d queue-weight=0.5",
    "llm-d-sticky",
    "sglang",
    "mooncake",
)
# These are tried only on traces whose prompts share prefixes.
MATCHING = (
    "dynamo host-credit=1 disk-credit=1",
    "dynamo prefill-weight=4 host-credit=1 disk-credit=0.75",
    "llm-d prefix-weight=6",
    "llm-d prefix-weight=12",
    "llm-d disk-credit=0.6",
    "llm-d prefix-weight=6 disk-credit=0.6",
    "llm-d-sticky max-penalty=0.5",
    "llm-d-sticky match-threshold=0.5",
    "sglang balance-abs=32 balance-rel=1.1 match-threshold=0.5",
    "sglang balance-abs=4 balance-rel=1.1 match-threshold=0.5",
    "mooncake fetch-ratio=1",
    "mooncake fetch-ratio=4",
)


@dataclass(frozen=True)
class Experiment:
    """A cluster and a trace, on which any router can be run."""

    trace: Path
    rate: float  # Searches start here. It is in requests a second for 16 GPUs.
    warmup_s: int
    duration_s: int
    has_reuse: bool = True
    exact: bool = False  # If this is set, LARGE_BLOCKS is not used even on a trace with reuse.
    nodes: int = 2
    seeds: int = 1
    flags: tuple[str, ...] = ()

    def run(self, router: str, rate: float, *flags: str) -> Run:
        name, *settings = router.split()
        (run,) = report(
            "simulate",
            f"--trace={self.trace}",
            f"--nodes={self.nodes}",
            f"--rate={rate:.5g}",
            f"--warmup={self.warmup_s}s",
            f"--duration={self.duration_s}s",
            "--cooldown=15s",
            f"--policy={name}",
            *(f"--policy-setting={setting}" for setting in settings),
            *self.flags,
            *([LARGE_BLOCKS] if self.has_reuse and not self.exact else []),
            *flags,
        )
        return run

    def search(self, router: str, rate: float | None = None, *flags: str) -> Run:
        start = rate or self.rate * self.nodes / 2
        return self.run(router, start, "--find-capacity", f"--seeds={self.seeds}", *flags)

    def at(self, rate: float, *flags: str) -> "Experiment":
        return replace(self, rate=rate, flags=(*self.flags, *flags))


def sweep(experiment: Experiment) -> list[str]:
    """Runs every setting once, and returns each router's best setting, the best router first."""
    print_row(f"at {experiment.rate:g} requests/s", "within targets", "p99 TTFT")
    scores = {}
    for router in sorted(BALANCING + (MATCHING if experiment.has_reuse else ())):
        run = experiment.run(router, experiment.rate)
        attainment, p99 = run["slo_attainment"], run["ttft_s"]["p99"]
        print_row(router, f"{attainment:.1%}", f"{p99:.1f} s")
        scores[router] = (p99 <= 15, attainment)
    best: dict[str, str] = {}
    for router in sorted(scores, key=scores.__getitem__, reverse=True):
        best.setdefault(router.split()[0], router)
    return list(best.values())


def our_capacity(experiment: Experiment) -> float:
    run = experiment.search(REKINDLE)
    error = run["ttft_prediction_error"]
    print_row(REKINDLE, f"{run['capacity']:.4g}", f"median TTFT prediction error {error:.1%}")
    return run["capacity"]


def best_capacity(experiment: Experiment, rivals: list[str], best: float = 0) -> float:
    """Returns the highest of `best` and the rivals' capacities.

    A rival that misses the targets just above the best capacity so far is not searched further.
    """
    for router in rivals:
        if best:
            capacity = experiment.search(router, best * STEP, "--only-upward")["capacity"]
        else:
            capacity = experiment.search(router)["capacity"]
        print_row(router, f"{capacity:.4g}" if capacity else f"under {best * STEP:.4g}")
        best = max(best, capacity)
    return best


def race(experiment: Experiment, rivals: list[str]) -> float:
    ratio = our_capacity(experiment) / best_capacity(experiment, rivals)
    print(f"{ratio:.3f} times the best baseline", flush=True)
    return ratio


def race_from_above(experiment: Experiment, rivals: list[str]) -> None:
    """Checks whether any rival beats Rekindle. That takes fewer runs than finding the margin."""
    ours = our_capacity(experiment)
    print(f"at least {ours / best_capacity(experiment, rivals, ours):.3f} times their best")
