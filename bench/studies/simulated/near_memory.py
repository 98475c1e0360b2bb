"""What a near-memory unit would gain: in an MI100's memory, or as the host of H100s."""

import csv
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bench.studies.runs import print_row, simulate
from tests.harness.program import BINARY, Run

# These figures are derived in the same way as those of mi100.yaml, for 1.56 billion weights.
GPT2_XL = """layers: 48
query-heads: 25
head-size: 64
weight-bytes: 3.11GB
kv-bytes-per-token: 307200
context-tokens: 1024
step-by-tokens: {1: 3.73ms, 147: 3.73ms, 2048: 51.9ms}
step-per-decode-context: 294ns
step-per-prefill-pair: 2.97ns
device-cache: 20GB"""
VARIATIONS = {
    "as shipped": "",
    "no grouping": "near-memory-group: 1",
    "the unit at half its rates": "near-memory-rate: 2.09TB\nnear-memory-flops: 2.04T",
    "round trips of 50 us": "near-memory-round-trip: 50us",
    "layout four times slower": "near-memory-layout-rate: 130GB",
    "a waiting GPU draws 50 W": "gpu-waiting-watts: 50",
    "a waiting GPU draws 250 W": "gpu-waiting-watts: 250",
    "a copy of 6 GB of weights": "near-memory-weights: 6GB\ndevice-cache: 4GB",
    "four query heads to a KV head": "kv-bytes-per-token: 131072\nstep-per-decode-context: 125.5ns",
}


@dataclass
class Decode:
    """The mean step of a batch of answers, on the GPU alone and with the unit."""

    batch: float
    context: float
    gpu_step_ms: float
    near_step_ms: float
    gpu_step_joules: float
    near_step_joules: float

    @property
    def time(self) -> float:
        return self.near_step_ms / self.gpu_step_ms

    @property
    def energy(self) -> float:
        return self.near_step_joules / self.gpu_step_joules

    def cells(self) -> list[str]:
        return [
            f"{self.batch:.0f} x {self.context:,.0f}",
            f"{self.gpu_step_ms:.1f} → {self.near_step_ms:.1f} ms",
            f"{self.gpu_step_joules:.2f} → {self.near_step_joules:.2f} J",
            *(f"{ratio - 1:+.1%}" for ratio in (self.time, self.energy, self.energy / self.time)),
        ]


HEADINGS = ("batch x context", "step", "its energy", "time", "energy", "power")


@contextmanager
def profile(base: str, changes: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(f"base: {base}\n{changes}", file=file, flush=True)
        yield file.name


def decodes(base: str, changes: str = "") -> list[Decode]:
    with profile(base, changes) as path:
        text = subprocess.check_output([f"{BINARY}-near-memory", path], text=True)
    rows = csv.DictReader(text.splitlines())
    return [Decode(**{name: float(cell) for name, cell in row.items()}) for row in rows]


def best(rows: list[Decode]) -> Decode:
    return min(rows, key=lambda row: row.time)


def served(base: str, changes: str, *flags: str) -> Run:
    with profile(base, changes) as path:
        return simulate(f"--hardware={path}", *flags)


def in_memory() -> None:
    for model, changes in (("Llama-2-7B", ""), ("GPT-2 XL", GPT2_XL)):
        print_row(model, *HEADINGS)
        for row in decodes("mi100-pim", changes):
            print_row("", *row.cells())
    print("The case that gains most, and 64 x 256, with one figure changed:")
    for name, changes in VARIATIONS.items():
        rows = decodes("mi100-pim", changes)
        small = [f"{row.time - 1:+.1%}" for row in rows if (row.batch, row.context) == (64, 256)]
        print_row(name, *best(rows).cells(), *small)

    print("Output tokens a second, with 1,000 in and 1,000 out:")
    cards = {"mi100": ("mi100", ""), "its cache cut to 10 GB": ("mi100-pim", "near-memory: none")}
    cards["mi100-pim"] = ("mi100-pim", "")
    print_row("clients", *cards)
    for clients in (1, 8, 16, 32):
        load = ["--scenario=translation", f"--concurrency={clients}"]
        runs = [served(*card, *load) for card in cards.values()]
        print_row(clients, *(f"{run['output_tokens_per_s']:.0f}" for run in runs))


def host() -> None:
    print_row("GPUs that share the host", *HEADINGS)
    for gpus in (8, 4, 2, 1):
        print_row(gpus, *best(decodes("h100-host", f"gpus-per-node: {gpus}")).cells())

    # One GPU with its eighth of the host stands for a node under an even load.
    eighth = "gpus-per-node: 1\nnear-memory-rate: 76.75GB\nnear-memory-flops: 28.625T"
    loads = {
        "1,000 in, 1,000 out, 128 clients": (1000, 1000, 128),
        "23,000 in, 128 out, 16 clients": (23_000, 128, 16),
        "23,000 in, 4,000 out, 14 clients": (23_000, 4000, 14),
        "120,000 in, 4,000 out, 3 clients": (120_000, 4000, 3),
        "120,000 in, 1 out, 1 client": (120_000, 1, 1),
    }
    print_row("throughput of one GPU", "an eighth of the host", "all of it")
    for name, (tokens_in, tokens_out, clients) in loads.items():
        load = [f"--input-tokens={tokens_in}", f"--output-tokens={tokens_out}"]
        load += [f"--concurrency={clients}", f"--requests={2 * clients}", "--gpus-per-node=1"]
        plain, *helped = (
            served("h100-host", changes, *load)["output_tokens_per_s"]
            for changes in ("near-memory: none", eighth, "")
        )
        print_row(name, *(f"{rate / plain - 1:+.1%}" for rate in helped))

    # Attending in the host tier could at best make a restore from it free.
    load = ["--scenario=documents", "--users=30", "--gpus-per-node=1", "--nvme-cache=0"]
    load += ["--shared-cache=0", "--warmup=60s", "--duration=60s"]
    print_row("documents from the host tier", "mean TTFT", "mean time to the last token")
    for name, changes in (("h100", ""), ("restores are free", "pcie-rate: 1PB")):
        run = served("h100", changes, *load)
        print_row(name, *(f"{1e3 * run[key]['mean']:.0f} ms" for key in ("ttft_s", "e2e_s")))
