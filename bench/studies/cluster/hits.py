"""Measures the time that a long prompt takes when it misses, and when it hits in each tier."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from bench.studies.runs import print_row
from tests.harness.completions import random_prompt, time_completion
from tests.harness.processes import NO_REQUEST_LOG, Agent, Controller, Process

TOKENS = 4096
ROUNDS = 3


def first_token(server: Process, counted_at: Process, prompt: list[int], source: str) -> float:
    """Returns the seconds to a first token, and checks that the prompt came from `source`."""

    def count() -> float:
        return counted_at.prompt_tokens_from(source)

    before = count()
    seconds = time_completion(server, prompt).seconds
    time.sleep(0.2)  # A controller sends its counts to the agent after the answer.
    if count() - before < TOKENS - 1:
        raise SystemExit(f"only {count() - before:.0f} tokens came from {source}")
    return seconds


def measure_hits(model: Path, disk: Path) -> None:
    """Prints the time to a first token for each source of a prompt's KV.

    The device holds only one prompt, so prompts that take turns hit in the tier below it.
    """
    prompts = [random_prompt(TOKENS) for _ in range(ROUNDS)]
    times: dict[str, list[float]] = {"computed": [], "device": []}
    with tempfile.TemporaryDirectory(dir=disk) as folder, contextlib.ExitStack() as stack:
        nvme, shared = f"--nvme-dir={folder}/nvme", f"--shared-dir={folder}/shared"
        no_host, no_nvme = "--host-cache=0", "--nvme-cache=0"

        def agent(*flags: str, device: str = "100Mi") -> Agent:
            own = (f"--device-cache={device}", f"--threads={len(os.sched_getaffinity(0))}")
            return stack.enter_context(Agent(model, Path(folder), NO_REQUEST_LOG, *own, *flags))

        def all_from(source: str, server: Process, counted_at: Process) -> None:
            time.sleep(2)  # This lets the background writes of earlier requests end.
            times[source] = [first_token(server, counted_at, one, source) for one in prompts]

        first = agent("--host-cache=1Gi", nvme, shared)
        for prompt in prompts:
            times["computed"].append(first_token(first, first, prompt, "computed"))
            time.sleep(2)
            times["device"].append(first_token(first, first, prompt, "device"))
        saved = first.metric("rekindle_prefill_saved_seconds_total", tier="device") / ROUNDS
        time_completion(first, random_prompt(TOKENS))
        for prompt in prompts:
            times.setdefault("host", []).append(first_token(first, first, prompt, "host"))
        stack.close()

        for source, flags in (("nvme", (no_host, nvme)), ("shared", (no_host, no_nvme, shared))):
            server = agent(*flags)
            all_from(source, server, server)
            stack.close()
        # The holder's device is too small for the prompts, so they go to the other agent.
        holder = agent(no_host, nvme, device="10Mi")
        puller = agent("--host-cache=1Gi", no_nvme)
        with Controller([holder, puller], Path(folder), NO_REQUEST_LOG) as controller:
            all_from("peer", controller, puller)

    miss = statistics.median(times["computed"])
    print_row("source", "first token, ms", "µs a token", "share of a miss")
    for source, seconds in times.items():
        median = statistics.median(seconds)
        print_row(
            source, f"{median * 1e3:,.0f}", f"{median / TOKENS * 1e6:,.1f}", f"{median / miss:.1%}"
        )
    print(f"the agent counts {saved * 1e3:,.0f} ms as saved by each hit on the device")
