"""Measures a real `rekindle serve`: its tiers, its scheduler and its memory."""

import argparse
import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.studies.serve.documents import measure_documents
from bench.studies.serve.growth import measure_growth
from bench.studies.serve.isolation import measure_isolation
from bench.studies.serve.prediction import measure_prediction
from bench.studies.serve.restore import measure_restore
from bench.studies.serve.served import CACHE_BYTES, serve
from bench.studies.serve.slicing import measure_slicing
from bench.studies.serve.warm_start import measure_warm_start
from tests.harness.completions import random_prompt, time_completion
from tests.harness.models import TRAINED_MODEL_ID, download


def measure_memory(model: Path, disk: Path) -> None:
    """Sends long prompts and 64 streams at once, with more KV in all than both caches hold."""
    prompts = [random_prompt(tokens) for tokens in [4096, 2048, 2048] + [128] * 64]
    with serve(model, disk / "kv") as server, ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda prompt: time_completion(server, prompt, 32), prompts))
        peak = server.memory_bytes("VmHWM")
    weights = sum(file.stat().st_size for file in model.glob("*.safetensors"))
    print(
        f"peak resident {peak / 1e6:.0f} MB = weights {weights / 1e6:.0f} + caches "
        f"{2 * CACHE_BYTES / 1e6:.0f} + {(peak - weights - 2 * CACHE_BYTES) / 1e6:.0f} MB"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench-serve", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default=TRAINED_MODEL_ID)
    add(
        "--measure",
        action="append",
        choices=[
            "restore",
            "memory",
            "warm-start",
            "documents",
            "slicing",
            "prediction",
            "growth",
            "isolation",
        ],
        help="repeatable; by default restore and memory",
    )
    add("--disk", type=Path, default="/var/tmp", help="a folder on the disk to measure")
    add("--keep", action="store_true", help="work in --disk itself, and leave the files there")
    add("--tokens", type=int, default=4096, help="length of a restored prompt")
    add("--rounds", type=int, default=5, help="how many such prompts")
    add("--users", type=int, default=12, help="how many have a document")
    add("--blocks", type=int, default=1_000_000, help="files of a warm start, 8 KiB each")
    add("--as-after-boot", action="store_true", help="first drop the kernel's inode cache")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    model = download(args.model)
    wanted = args.measure or ["restore", "memory"]
    with contextlib.ExitStack() as stack:
        disk = args.disk
        if not args.keep:
            disk = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk)))
        if "restore" in wanted:
            measure_restore(model, disk, args.tokens, args.rounds, len(os.sched_getaffinity(0)))
        if "memory" in wanted:
            measure_memory(model, disk)
        if "warm-start" in wanted:
            measure_warm_start(model, disk, args.blocks, args.as_after_boot)
        if "documents" in wanted:
            measure_documents(model, disk, args.users)
        if "slicing" in wanted:
            measure_slicing(model, disk, args.rounds)
        if "prediction" in wanted:
            measure_prediction(model, disk)
        if "growth" in wanted:
            measure_growth(model, disk)
        if "isolation" in wanted:
            measure_isolation(model, disk)


if __name__ == "__main__":
    main()
