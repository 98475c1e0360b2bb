"""Measures how the cost of reading a request grows with its size, for each way to be large."""

import json
import statistics
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from bench.studies.runs import print_row
from bench.studies.serve.served import serve
from tests.harness.completions import random_prompt, schema_format
from tests.harness.processes import Process

ROUNDS = 9
SENTENCE = "The quick brown fox, número 42, jumps over the lazy dog. "
Body = dict[str, object]


def said(content: object) -> list[Body]:
    return [{"role": "user", "content": content}]


def answer_shape(count: int) -> Body:
    fields = {f"field{i}": {"type": "string", "maxLength": 40} for i in range(count)}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {"messages": said("Go."), "response_format": schema_format(schema)}


def extra_keys(count: int) -> Body:
    keys = {f"key{i}": [i] for i in range(count)}
    return {"messages": said("Go."), "chat_template_kwargs": {"documents": keys}}


# Each shape has a route that generates nothing, a usual size, and a function from size to body.
SHAPES: dict[str, tuple[str, int, Callable[[int], Body]]] = {
    "sentences": ("/tokenize", 1500, lambda n: {"messages": said(SENTENCE * n)}),
    "equal letters": ("/tokenize", 100_000, lambda n: {"prompt": "a" * n}),
    "newlines": ("/tokenize", 100_000, lambda n: {"prompt": "\n" * n}),
    "messages": ("/tokenize", 1000, lambda n: {"messages": said(SENTENCE) * n}),
    "text parts": (
        "/tokenize",
        1000,
        lambda n: {"messages": said([{"type": "text", "text": SENTENCE}] * n)},
    ),
    "keys of an object": ("/tokenize", 10_000, extra_keys),
    "token ids": ("/detokenize", 25_000, lambda n: {"tokens": random_prompt(n, 0)}),
    "schema properties": ("/v1/cache/prefetch", 50, answer_shape),
}


def post(server: Process, route: str, body: bytes) -> float:
    start = time.perf_counter()
    with urllib.request.urlopen(server.url + route, body) as reply:
        reply.read()
    return time.perf_counter() - start


def cost(
    model: Path, disk: Path, route: str, make: Callable[[int], Body], size: int
) -> list[float]:
    """Returns the request's milliseconds, and the megabytes that it adds to a new server's peak."""
    body = json.dumps(make(size)).encode()
    with serve(model, disk, "--host-cache=0", "--nvme-cache=0") as server:
        post(server, route, json.dumps(make(1)).encode())
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # This resets VmHWM.
        before = server.memory_bytes("VmRSS")
        post(server, route, body)
        grown = server.memory_bytes("VmHWM") - before
        seconds = statistics.median(post(server, route, body) for _ in range(ROUNDS))
    return [seconds * 1e3, grown / 1e6]


def measure_growth(model: Path, disk: Path) -> None:
    print_row("input", "usual size", "ms, then at ten times", "MB, then at ten times")
    for name, (route, size, make) in SHAPES.items():
        usual, large = (cost(model, disk, route, make, size * times) for times in (1, 10))
        cells = [f"{a:.1f} → {b:.1f}" for a, b in zip(usual, large, strict=True)]
        print_row(name, f"{size:,}", f"{cells[0]} ({large[0] / usual[0]:.1f}×)", cells[1])
