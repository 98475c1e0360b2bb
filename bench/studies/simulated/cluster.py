"""The studies of placement, with the length of each one's runs and the load where it starts."""

from dataclasses import replace
from pathlib import Path

from bench.studies.runs import NO_TIERS, print_row
from bench.studies.simulated.routers import REKINDLE, Experiment, race, race_from_above, sweep

# The best setting that the `routers` study found for each router, the best router first. The keys
# are the flags that name the traces.
TUNED = {
    "trace": [
        "dynamo prefill-weight=4 host-credit=1 disk-credit=0.75",
        "llm-d-sticky max-penalty=0.5",
        "mooncake fetch-ratio=1",
        "sglang balance-abs=32 balance-rel=1.1 match-threshold=0.5",
        "llm-d disk-credit=0.6",
    ],
    "agents": [
        "llm-d disk-credit=0.6",
        "dynamo prefill-weight=4 host-credit=1 disk-credit=0.75",
        "llm-d-sticky max-penalty=0.5",
        "sglang balance-abs=4 balance-rel=1.1 match-threshold=0.5",
        "mooncake fetch-ratio=4",
    ],
    "azure": ["llm-d-sticky", "dynamo prefill-weight=16"],
}

Experiments = dict[str, Experiment]


def experiments(traces: dict[str, Path], seeds: int, exact: bool) -> Experiments:
    shapes = {"trace": (26.5, 900, 600), "agents": (5.2, 900, 600), "azure": (385, 20, 40)}
    return {
        kind: Experiment(path, *shapes[kind], has_reuse=kind != "azure", exact=exact, seeds=seeds)
        for kind, path in traces.items()
    }


def routers(given: Experiments) -> None:
    # Above its capacity every setting does badly, so the sweep stays just below.
    sweep_rates = {"trace": 25}
    for kind, experiment in given.items():
        print(experiment.trace.name)
        race(experiment, sweep(experiment.at(sweep_rates.get(kind, experiment.rate)))[:5])


def routers_128(given: Experiments) -> None:
    shapes = {"trace": (27, 250, 150), "agents": (5.8, 300, 200), "azure": (395, 15, 15)}
    for kind, experiment in given.items():
        print(experiment.trace.name)
        rate, warmup_s, duration_s = shapes[kind]
        large = replace(experiment, nodes=16, rate=rate, warmup_s=warmup_s, duration_s=duration_s)
        race_from_above(large, TUNED[kind][:2])


def no_tiers(given: Experiments) -> None:
    print_row("trace", "with tiers", "without", "ratio")
    for kind, rate in (("trace", 21.5), ("agents", 2.3)):
        tiered = given[kind].search(REKINDLE)["capacity"]
        plain = given[kind].at(rate, *NO_TIERS).search(REKINDLE)["capacity"]
        print_row(given[kind].trace.name, f"{tiered:.4g}", f"{plain:.4g}", f"{tiered / plain:.2f}")


def disturbed(given: Experiments) -> None:
    """Compares the routers under each disturbance.

    Those of the cache use the trace of agents, which relies on it most. The rest use the other one.
    """
    ratios = []
    for name, kind, rate in (
        ("slow-storage", "agents", 4.5),
        ("replace-node", "agents", 5.3),
        ("slow-gpus", "trace", 19.3),
        ("hot-prompt", "trace", 16.5),
    ):
        print(f"{name} on {given[kind].trace.name}")
        short = replace(given[kind], warmup_s=400, duration_s=400)
        ratios.append(race(short.at(rate, f"--disturb={name}"), TUNED[kind]))
    print(f"mean {sum(ratios) / len(ratios):.3f}, worst {min(ratios):.3f}")


def shared_alone(given: Experiments) -> None:
    alone = ["--host-cache=0", "--nvme-cache=0", "--storage-rate=3GB"]
    for name, flags in (("no tiers", NO_TIERS), ("only a shared volume at 3 GB/s", alone)):
        capacity = given["trace"].at(21.5, *flags).search(REKINDLE)["capacity"]
        print_row(name, f"{capacity:.4g}")


def block_sizes(given: Experiments) -> None:
    """Searches the capacity of Rekindle and of the best baseline with each size of block."""
    print_row("trace", "router", "512 tokens", "64 tokens")
    for kind in ("trace", "agents"):
        for router in (REKINDLE, TUNED[kind][0]):
            runs = [replace(given[kind], exact=exact).search(router) for exact in (False, True)]
            print_row(given[kind].trace.name, router, *(f"{run['capacity']:.4g}" for run in runs))
