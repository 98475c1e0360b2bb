"""Finds, ages and damages the files in which the disk tiers keep blocks of KV."""

import os
import time
from pathlib import Path

BLOCK_TOKENS = 64
HEADER_BYTES = 4096
# These are the sizes of one block of the trained model's 16-bit KV, and of the file that holds it.
BLOCK_BYTES = 1_474_560
FILE_BYTES = HEADER_BYTES + BLOCK_BYTES


def block_files(folder: Path) -> list[Path]:
    """Lists the least recently used file first. Within one prompt, that is its last block."""
    return sorted(folder.rglob("*.kv"), key=lambda file: file.stat().st_mtime_ns)


def flip_a_bit(file: Path, offset: int = BLOCK_BYTES // 2) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        flipped = opened.read(1)[0] ^ 1
        opened.seek(offset)
        opened.write(bytes([flipped]))


def make_older(file: Path, hours: float) -> None:
    """Makes the block look as if it was last used that many hours ago."""
    os.utime(file, (time.time(), time.time() - hours * 3600))
