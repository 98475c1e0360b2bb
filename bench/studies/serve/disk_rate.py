"""Measures the best rate of direct reads that fio gets from a disk."""

import json
import os
import subprocess
from pathlib import Path

SETTINGS = [
    *(
        f"--ioengine={engine} --bs={size} --iodepth={depth}"
        for engine in ("libaio", "io_uring")
        for size, depth in (("256k", 32), ("1m", 8), ("1m", 32), ("4m", 8))
    ),
    "--ioengine=libaio --bs=1m --iodepth=16 --iomem=mmap --numjobs=2",
    "--ioengine=psync --bs=1m --numjobs=8",
]


class DiskRate:
    def __init__(self, folder: Path, size_bytes: int) -> None:
        self._file = [f"--filename={folder}/fio".replace(":", r"\:"), f"--size={size_bytes}"]
        if not self._run("write", "--bs=1m --end_fsync=1"):
            raise SystemExit(f"fio cannot write to {folder} with direct I/O")
        self.settings = max(SETTINGS, key=self._read)

    def measure(self) -> float:
        """Returns the bytes a second that the best settings read now."""
        return self._read(self.settings)

    def _read(self, settings: str) -> float:
        return self._run("read", f"{settings} --time_based --runtime=400ms")

    def _run(self, way: str, settings: str) -> float:
        """Returns bytes a second, or 0 if fio fails, as with an engine that the system forbids."""
        command = ["fio", "--name=disk", "--direct=1", "--group_reporting", "--output-format=json"]
        command += [f"--rw={way}", *self._file, *settings.split()]
        # Buffers in huge pages, as the server's are, make for fewer and larger requests.
        environment = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        if result.returncode:
            return 0
        report = json.loads(result.stdout[result.stdout.index("{") :])
        return float(report["jobs"][0][way]["bw_bytes"])
