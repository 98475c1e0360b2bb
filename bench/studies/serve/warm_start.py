"""Measures a server's start on a folder of very many block files."""

import ctypes
import os
import random
import shutil
import statistics
import time
from pathlib import Path

from bench.studies.serve.served import serve
from tests.harness.completions import random_prompt, time_completion
from tests.harness.models import write_tiny_model
from tests.harness.processes import Process

FILE_BYTES = 8192
PROMPTS = 1000
PROMPT_BLOCKS = 16
SHARED_END = random_prompt(64 * PROMPT_BLOCKS - 1, seed=0)
FLAGS = ("--nvme-cache=1Ti", "--device-cache=4Mi", "--host-cache=4Mi")


def prompt(number: int) -> list[int]:
    return [0, number, *SHARED_END]


def indexed_blocks(server: Process) -> int:
    return int(server.metric("rekindle_cache_used_bytes", tier="nvme")) // FILE_BYTES


def count_files(folder: Path) -> int:
    return sum(name.endswith(".kv") for _, _, names in os.walk(folder) for name in names)


def write_copies(block: Path, count: int) -> None:
    """Writes valid block files that hold the KV of `block` under random keys."""
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.argtypes, checksum.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    original, space = block.read_bytes(), str(block.parents[1])
    for number in range(count):
        key = bytes([number * 256 // count]) + random.randbytes(15)
        header = original[:32] + key + original[48:4088]
        sealed = header + checksum(header, len(header)).to_bytes(8, "little")
        file = os.open(f"{space}/{key[0]:02x}/{key.hex()}.kv", os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(file, sealed + original[4096:])
        os.close(file)


def fill(model: Path, folder: Path, blocks: int) -> int:
    """Stores the prompts that will be asked for, pads with copies, and returns the file count."""
    if not folder.exists():
        with serve(model, folder, *FLAGS) as server:
            for number in range(PROMPTS):
                time_completion(server, prompt(number))
    files = count_files(folder)
    missing = max(0, blocks - files)
    if shutil.disk_usage(folder).free < 1.2 * missing * FILE_BYTES:
        raise SystemExit(f"{folder} has no room for {blocks} block files")
    write_copies(next(folder.rglob("*.kv")), missing)
    os.sync()
    return files + missing


def drop_inodes_from_memory() -> bool:
    try:
        Path("/proc/sys/vm/drop_caches").write_text("2")
    except OSError:
        return False
    return True


def measure_warm_start(tokenizer_from: Path, disk: Path, blocks: int, as_after_boot: bool) -> None:
    model, folder = disk / "tiny-model", disk / "tiny-kv"
    write_tiny_model(model, tokenizer_from)
    files = fill(model, folder, blocks)

    with serve(model, disk / "empty-kv", *FLAGS) as server:
        for number in range(100):  # These prompts fill both caches in memory.
            time_completion(server, prompt(number))
        empty_bytes = server.memory_bytes("VmRSS")
    shutil.rmtree(disk / "empty-kv")
    if as_after_boot and not drop_inodes_from_memory():
        raise SystemExit("only root can make the kernel forget its inodes")

    launch = time.perf_counter()
    with serve(model, folder, *FLAGS) as server:
        answers = [time_completion(server, prompt(random.randrange(PROMPTS)))]
        indexed_at_first = indexed_blocks(server)
        while indexed_blocks(server) < files:
            answers.append(time_completion(server, prompt(random.randrange(PROMPTS))))
            time.sleep(0.02)
        indexed_s = time.perf_counter() - launch
        time.sleep(1)
        grown_bytes = server.memory_bytes("VmRSS") - empty_bytes

    hits = sum(answer.cached_tokens == 64 * PROMPT_BLOCKS for answer in answers)
    times = [answer.seconds * 1e3 for answer in answers]
    print(
        f"{files} block files: first answer {answers[0].start + answers[0].seconds - launch:.2f} s "
        f"after launch, with {answers[0].cached_tokens} tokens cached and {indexed_at_first} files "
        f"indexed; all indexed after {indexed_s:.1f} s\n"
        f"until then {hits} of {len(answers)} prompts were whole hits, in "
        f"{statistics.median(times):.1f} ms (median) and at most {max(times):.1f} ms\n"
        f"resident memory grew by {grown_bytes / files:.1f} bytes a block over an empty folder's"
    )
