"""Finds the files of a prompt's checkpoints, by the keys that docs/reference/formats.md defines."""

import ctypes
import hashlib
import itertools
import struct
from pathlib import Path

from tests.harness.cache_files import BLOCK_TOKENS, HEADER_BYTES
from tests.harness.processes import Process
from tests.harness.waiting import wait_for

_MASK = 2**64 - 1


def block_keys(tokens: list[int], salt: str = "", tenant: str = "default") -> list[bytes]:
    keys = [bytes(16)]
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        block = struct.pack(f"<{BLOCK_TOKENS}i", *tokens[end - BLOCK_TOKENS : end])
        fields = (tenant.encode(), salt.encode(), keys[-1], block)
        text = b"".join(struct.pack("<Q", len(field)) + field for field in fields)
        keys.append(hashlib.sha256(text).digest()[:16])
    return keys[1:]


def _scramble(x: int) -> int:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def page_files(folder: Path, block_key: bytes, window_tokens: int) -> list[Path]:
    """Lists the files of a window's block, or of a snapshot if `window_tokens` is 0."""
    low, high = struct.unpack("<QQ", block_key)
    files: list[Path] = []
    for page in itertools.count(1):
        pattern = _scramble(window_tokens << 32 | page)
        key = struct.pack("<QQ", low ^ pattern, high ^ _scramble(pattern)).hex()
        found = list(folder.glob(f"**/{key[:2]}/{key}.kv"))
        if not found:
            break
        files += found
    return files


def forge(file: Path, content_of: Path) -> None:
    """Gives `file` the content of another block's file, with checksums that hide the change."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
    other = content_of.read_bytes()
    header = other[:32] + bytes.fromhex(file.stem) + other[48 : HEADER_BYTES - 8]
    file.write_bytes(header + struct.pack("<Q", xxh3(header, len(header))) + other[HEADER_BYTES:])


def wait_for_scan(server: Process, folder: Path | None = None, tier: str = "nvme") -> None:
    """Waits until a new server has counted every file in `folder`, which is its home by default."""
    size = sum(file.stat().st_size for file in (folder or server.home).rglob("*.kv"))
    wait_for(lambda: server.metric("rekindle_cache_used_bytes", tier=tier) == size, "the scan")
