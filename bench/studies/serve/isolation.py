"""Times one tenant's request for ten tokens, alone and beside another tenant's flood."""

import contextlib
import json
import multiprocessing
import socket
import statistics
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from bench.studies.runs import print_row
from bench.studies.serve.served import serve
from tests.harness.completions import random_prompt, schema_format
from tests.harness.models import write_tiny_model
from tests.harness.processes import Process

PROBES = 21
CHOICES = 128
STRINGS = [{"type": "string", "minLength": 50, "maxLength": 100 + i} for i in range(128)]
ARRAYS = [
    {
        "anyOf": [
            {"items": {"maxLength": 300 + 2 * i + j}, "minItems": 1, "maxItems": 5 + j}
            for j in range(100)
        ]
    }
    for i in range(12)
]
SMALL_OBJECT = {"type": "object", "additionalProperties": {"type": "integer"}}


def constrained(schema: object) -> dict[str, object]:
    return {"response_format": schema_format(schema), "ignore_eos": False}


FLOODS: dict[str, dict[str, object]] = {
    f"`n` of {CHOICES}": {},
    "The same, with an `anyOf` of 128 strings": constrained({"anyOf": STRINGS}),
    "The same, with an `anyOf` of 1,200 arrays": constrained(
        {"properties": {"a": {"anyOf": ARRAYS}}, "required": ["a"]}
    ),
}


def ten_tokens(server: Process, fields: dict[str, object]) -> float:
    body = {"prompt": random_prompt(20), "min_tokens": 10, "max_tokens": 10, "temperature": 0}
    request = urllib.request.Request(
        f"{server.url}/v1/completions",
        json.dumps(body | fields).encode(),
        {"Authorization": "Bearer key-of-other"},
    )
    start = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        reply.read()
    return time.perf_counter() - start


def probe(server: Process, fields: dict[str, object], count: int = PROBES) -> list[float]:
    """Times `count` small requests. The flood takes the engine back in the pause before each."""
    times = []
    for _ in range(count):
        time.sleep(0.2)
        times.append(ten_tokens(server, fields))
    return times


def send_for_ever(url: str, fields: dict[str, object]) -> None:
    """Reads each answer in large pieces, so that this client takes little of the processor."""
    address = urllib.parse.urlsplit(url)
    while True:
        request = {"prompt": random_prompt(20), "n": CHOICES, "max_tokens": 400, "stream": True}
        body = json.dumps(request | {"ignore_eos": True} | fields)
        head = "POST /v1/completions HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n"
        head += f"Authorization: Bearer key-of-flood\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection((address.hostname, address.port)) as connection:
            connection.sendall((head + body).encode())
            status = connection.recv(12)
            if status != b"HTTP/1.1 200":
                raise SystemExit(f"the flood was refused: {status!r} {connection.recv(1000)!r}")
            while connection.recv(1 << 20):
                time.sleep(0.02)


@contextlib.contextmanager
def flooding(server: Process, fields: dict[str, object]) -> Iterator[None]:
    """Keeps two flooding requests open, whose choices together take all the engine's places."""
    senders = [
        multiprocessing.Process(target=send_for_ever, args=(server.url, fields)) for _ in range(2)
    ]
    for sender in senders:
        sender.start()
    try:
        time.sleep(1)
        yield
        if not all(sender.is_alive() for sender in senders):
            raise SystemExit("the flood ended early")
    finally:
        for sender in senders:
            sender.kill()
            sender.join()


def measure_isolation(model: Path, disk: Path) -> None:
    write_tiny_model(disk / "tiny", model)
    keys = disk / "keys.yaml"
    keys.write_text("flood: key-of-flood\nother: key-of-other\n")
    print(f"Ten tokens, {PROBES} times; each ratio is to the median alone")
    print_row("model", "flood", "the ten tokens", "alone, ms", "median beside it", "slowest")
    for name, folder in (("Trained", model), ("Tiny", disk / "tiny")):
        for flood, flood_fields in FLOODS.items():
            with serve(folder, disk / "kv", f"--api-keys={keys}", "--device-cache=4Gi") as server:
                kinds = {"Plain": {}, "JSON": constrained(SMALL_OBJECT)}
                alone = {kind: statistics.median(probe(server, kinds[kind])) for kind in kinds}
                with flooding(server, flood_fields):
                    for kind, fields in kinds.items():
                        ratios = [seconds / alone[kind] for seconds in probe(server, fields)]
                        figures = (f"{statistics.median(ratios):.1f}×", f"{max(ratios):.1f}×")
                        print_row(name, flood, kind, f"{alone[kind] * 1e3:.1f}", *figures)
