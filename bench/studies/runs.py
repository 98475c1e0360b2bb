"""Runs the simulations of a study, and prints its figures as rows of a Markdown table."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.harness.program import Run, reported_runs

NO_TIERS = ["--host-cache=0", "--nvme-cache=0", "--shared-cache=0"]
# Most studies compare routers, schedulers or hardware over a cache that learns nothing.
PLAIN_CACHE = ["--eviction=lru", "--prefetch=none"]


def report(command: str, *flags: str) -> list[Run]:
    """Returns a command's runs. A simulation gets PLAIN_CACHE unless it has an --eviction flag."""
    names_cache = any(flag.startswith("--eviction") for flag in flags)
    plain = PLAIN_CACHE if command == "simulate" and not names_cache else []
    return reported_runs(command, *plain, *flags)


def simulate(*flags: str) -> Run:
    (run,) = report("simulate", *flags)
    return run


def simulate_each(flag_lists: list[list[str]]) -> list[Run]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda flags: simulate(*flags), flag_lists))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
