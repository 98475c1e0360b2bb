"""The time that a long prompt takes when it misses, and when it hits in each tier."""

import contextlib
import re
import statistics
import tempfile
import time
from pathlib import Path

from runs import BINARY, print_row
from served import Server, logged, random_prompt

TOKENS = 4096
ROUNDS = 3


def first_token(server: Server, counted_at: Server, prompt: list[int], source: str) -> float:
    def count() -> float:
        return counted_at.metric("rekindle_prompt_tokens_total", f'source="{source}"')

    before = count()
    seconds = server.complete(prompt).seconds
    time.sleep(0.2)  # A controller sends its counts to the agent after the answer.
    if count() - before < TOKENS - 1:
        raise SystemExit(f"only {count() - before:.0f} tokens came from {source}")
    return seconds


def measure_hits(model: Path, disk: Path) -> None:
    """The device holds one prompt, so each round of them finds them in the tier below."""
    prompts = [random_prompt(TOKENS) for _ in range(ROUNDS)]
    times: dict[str, list[float]] = {"computed": [], "device": []}
    with tempfile.TemporaryDirectory(dir=disk) as folder, contextlib.ExitStack() as stack:
        nvme, shared = f"--nvme-dir={folder}/nvme", f"--shared-dir={folder}/shared"
        no_host, no_nvme = "--host-cache=0", "--nvme-cache=0"

        def agent(*flags: str, device: str = "100Mi") -> tuple[Server, str]:
            words = [BINARY, "agent", str(model), "--device=cpu", "--port=0", "--cluster-port=0"]
            words += ["--served-model-name=bench", f"--device-cache={device}", *flags]
            server, log = stack.enter_context(logged(words))
            return server, re.findall(r"cluster port at (\S+)", log)[0]

        def all_from(source: str, server: Server, counted_at: Server) -> None:
            time.sleep(2)  # Writes behind the earlier requests end.
            times[source] = [first_token(server, counted_at, one, source) for one in prompts]

        first, _ = agent("--host-cache=1Gi", nvme, shared)
        for prompt in prompts:
            times["computed"].append(first_token(first, first, prompt, "computed"))
            time.sleep(2)
            times["device"].append(first_token(first, first, prompt, "device"))
        saved = first.metric("rekindle_prefill_saved_seconds_total", 'tier="device"') / ROUNDS
        first.complete(random_prompt(TOKENS))
        for prompt in prompts:
            times.setdefault("host", []).append(first_token(first, first, prompt, "host"))
        stack.close()

        for source, flags in (("nvme", (no_host, nvme)), ("shared", (no_host, no_nvme, shared))):
            server, _ = agent(*flags)
            all_from(source, server, server)
            stack.close()
        # The holder's device is too small for the prompts, so they go to the other agent.
        _, holder = agent(no_host, nvme, device="10Mi")
        puller, url = agent("--host-cache=1Gi", no_nvme)
        words = [BINARY, "controller", "--port=0", f"--agent={holder}", f"--agent={url}"]
        all_from("peer", stack.enter_context(logged(words))[0], puller)

    miss = statistics.median(times["computed"])
    print_row("source", "first token, ms", "µs a token", "share of a miss")
    for source, seconds in times.items():
        median = statistics.median(seconds)
        print_row(
            source, f"{median * 1e3:,.0f}", f"{median / TOKENS * 1e6:,.1f}", f"{median / miss:.1%}"
        )
    print(f"the agent counts {saved * 1e3:,.0f} ms as saved by each hit on the device")
