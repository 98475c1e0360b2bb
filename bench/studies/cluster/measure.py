"""Measures a real controller in front of real agents, the tokenizer, and hits from each tier."""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.micro.tokenizer.compare import measure_tokenizing
from bench.studies.cluster.hits import measure_hits
from bench.studies.runs import print_row
from tests.harness.completions import random_prompt
from tests.harness.models import download, write_tiny_model
from tests.harness.processes import (
    NO_LOWER_TIERS,
    NO_REQUEST_LOG,
    Agent,
    Controller,
    LocalCluster,
    Process,
)

SMALL = (*NO_LOWER_TIERS, "--device-cache=256Mi", NO_REQUEST_LOG)


@contextlib.contextmanager
def cluster(model: Path, count: int, *flags: str) -> Iterator[tuple[Controller, list[Agent]]]:
    with tempfile.TemporaryDirectory() as folder, LocalCluster(Path(folder)) as processes:
        agents = [processes.agent(model, *SMALL, *flags) for _ in range(count)]
        yield processes.controller(agents, NO_REQUEST_LOG), agents


def first_token_seconds(connection: http.client.HTTPConnection, prompt: list[int]) -> float:
    body = json.dumps({"prompt": prompt, "max_tokens": 1, "stream": True}).encode()
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", body)
    response = connection.getresponse()
    if not response.readline().startswith(b"data:"):
        raise SystemExit(f"a request got {response.status}")
    seconds = time.perf_counter() - start
    response.read()
    return seconds


def measure_latency(model: Path) -> None:
    """Sends the same cached prompt to the agent's own API and through the controller, in turn."""
    print_row("prompt tokens", "median TTFT at the agent, ms", "through the controller", "added")
    with cluster(model, 1) as (controller, (agent,)):
        sides = [http.client.HTTPConnection(s.address) for s in (agent, controller)]
        for tokens in (32, 8000):
            prompt = random_prompt(tokens)
            rounds = [[first_token_seconds(side, prompt) for side in sides] for _ in range(500)]
            direct, routed = (statistics.median(r[i] for r in rounds) * 1e3 for i in (0, 1))
            print_row(tokens, f"{direct:.2f}", f"{routed:.2f}", f"{routed - direct:.2f}")


async def hold_streams(controller: Process, count: int, tokens: int) -> tuple[int, int]:
    """Returns the most streams that were delivering tokens at once, and how many arrived whole."""
    host, port = controller.address.split(":")
    fields = {"prompt": "Hi", "max_tokens": tokens, "stream": True, "ignore_eos": True}
    body = json.dumps({**fields, "temperature": 0})
    request = f"POST /v1/completions HTTP/1.0\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
    streaming = most = 0
    starting = asyncio.Semaphore(500)

    async def stream() -> bool:
        nonlocal streaming, most
        async with starting:
            reader, writer = await asyncio.open_connection(host, port)
            writer.write(request)
            await reader.readuntil(b"\r\n\r\n")
        text = await reader.readline()
        streaming += 1
        most = max(most, streaming)
        text += await reader.read()
        streaming -= 1
        writer.close()
        chunks = tokens + 1  # One more chunk carries the finish reason.
        return text.count(b"data: {") == chunks and text.endswith(b"[DONE]\n\n")

    whole = sum(await asyncio.gather(*(stream() for _ in range(count))))
    return most, whole


def measure_streams(model: Path, count: int, tokens: int = 200) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    room = (f"--max-num-seqs={count}", f"--max-batch-tokens={2 * count}", "--slo-itl=1h")
    with cluster(model, 2, *room) as (controller, _):
        most, whole = asyncio.run(hold_streams(controller, count, tokens))
        print(
            f"{most} streams at once; {whole} of {count} whole; the controller's peak memory "
            f"{controller.memory_bytes('VmHWM') / 1e6:.0f} MB, and "
            f"{cpu_seconds(controller) / (count * tokens) * 1e6:.0f} µs of CPU a token"
        )


def cpu_seconds(server: Process) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_idle(model: Path, count: int, seconds: int = 20) -> None:
    with cluster(model, count, "--device-cache=1Mi") as (controller, _):
        before = cpu_seconds(controller)
        time.sleep(seconds)
        share = (cpu_seconds(controller) - before) / seconds
        ready = controller.metric("rekindle_ready_engines")
        if ready != count:
            raise SystemExit(f"only {ready:.0f} of {count} agents are ready; is memory short?")
        print(f"idle with {ready:.0f} agents: {share:.1%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-cluster", description=__doc__)
    kinds = ["latency", "streams", "idle", "tokenizing", "hits"]
    parser.add_argument("--measure", action="append", choices=kinds, help="repeatable; default all")
    parser.add_argument("--streams", type=int, default=5000)
    parser.add_argument("--agents", type=int, default=100, help="while idle")
    parser.add_argument("--tokenizer", action="append", type=Path, help="a tokenizer.json")
    parser.add_argument("--disk", type=Path, default="/var/tmp", help="for the tiers' files")
    args = parser.parse_args()
    wanted = args.measure or kinds
    real = download()
    with tempfile.TemporaryDirectory() as folder:
        model = write_tiny_model(Path(folder), real, context_tokens=8192)
        if "latency" in wanted:
            measure_latency(model)
        if "streams" in wanted:
            measure_streams(model, args.streams)
        if "idle" in wanted:
            measure_idle(model, args.agents)
    if "hits" in wanted:
        measure_hits(real, args.disk)
    if "tokenizing" in wanted:
        measure_tokenizing(args.tokenizer or [real / "tokenizer.json"], rounds=7)


if __name__ == "__main__":
    main()
