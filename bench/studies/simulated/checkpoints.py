"""Hits and routing for models that resume from a checkpoint: a window's KV, or a state."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from bench.studies.runs import print_row, simulate_each
from tests.harness.program import Run

# The sizes that `rekindle inspect` gives, in the keys of a hardware profile.
MODELS = {
    "Full attention": {"kv-bytes-per-token": "64Ki"},
    "Qwen3.5-27B": {"kv-bytes-per-token": "64Ki", "state-bytes": "150Mi"},
    "gpt-oss-120b": {
        "kv-bytes-per-token": "36Ki",
        "window-bytes-per-token": "36Ki",
        "window-tokens": "128",
    },
    "Gemma-4-31B": {
        "kv-bytes-per-token": "80Ki",
        "window-bytes-per-token": "800Ki",
        "window-tokens": "1024",
    },
}
# No trace of an hour fills this host cache.
UNBOUNDED = ["--host-cache=40TB", "--nvme-cache=0", "--shared-cache=0"]


@contextmanager
def profiles() -> Iterator[dict[str, str]]:
    """Gives each model's `--hardware` flag. The step times are those of `h100`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {}
        for name, sizes in MODELS.items():
            keys = {"base": "h100", "context-tokens": "262144", **sizes}
            file = Path(folder, name)
            file.write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
            flags[name] = f"--hardware={file}"
        yield flags


def hits_and_bytes(run: Run) -> str:
    hits = f"{run['cached_fraction']:.1%}"
    if "stored_checkpoint_bytes" not in run:
        return hits
    return f"{hits}; {run['stored_checkpoint_bytes'] / run['stored_kv_bytes']:.2f}"


def unbounded(traces: list[Path], exact: bool) -> None:
    blocks = f"--block-tokens={64 if exact else 512}"
    print_row("trace", *MODELS)
    with profiles() as hardware:
        for trace in traces:
            common = [f"--trace={trace}", "--warmup=0", "--cooldown=0", blocks, *UNBOUNDED]
            runs = simulate_each([[*common, flag] for flag in hardware.values()])
            print_row(trace.stem, *map(hits_and_bytes, runs))


def routing(agents: Path, seeds: int) -> None:
    """Four nodes of two GPUs, whose caches hold only part of the sessions."""
    cluster = [
        *(f"--trace={agents}", "--copies=3", "--warmup=900s", "--duration=900s", "--cooldown=15s"),
        *("--block-tokens=512", "--nodes=4", "--gpus-per-node=2"),
        *("--host-cache=128GB", "--nvme-cache=0", "--shared-cache=0"),
    ]
    routers = {
        "By resume point": [],
        "By KV alone": ["--without=resume-routing"],
        "Round-robin": ["--policy=round-robin"],
    }
    print_row("model", *routers)
    with profiles() as hardware:
        for model in ("Qwen3.5-27B", "Gemma-4-31B"):
            cells = []
            for own in routers.values():
                flags = [*cluster, hardware[model], *own]
                runs = simulate_each([[*flags, f"--seed={seed + 1}"] for seed in range(seeds)])
                hits = fmean(run["cached_fraction"] for run in runs)
                cells.append(f"{hits:.1%}, {fmean(run['ttft_s']['mean'] for run in runs):.2f} s")
            print_row(model, *cells)
