"""Stores the caches that a released program writes, for tests/e2e/cache/test_released_cache.py.

Usage: REKINDLE_BINARY=RELEASED_PROGRAM python -m scripts.goldens.released_cache

A cache is valid for one SIMD target only, so this runs the program once for each target of x86-64.
It needs a processor with AVX-512, and qemu-x86_64 on PATH to imitate the older processors.
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.harness.cache_files import BLOCK_TOKENS
from tests.harness.completions import random_prompt
from tests.harness.models import trained_model_folder, write_tiny_mistral, write_tiny_model
from tests.harness.processes import Server
from tests.harness.program import ROOT, run_rekindle

FOLDER = ROOT / "tests/e2e/cache/released"
MISTRAL = FOLDER / "mistral"
LAUNCHERS = [(), ("qemu-x86_64", "-cpu", "Haswell"), ("qemu-x86_64", "-cpu", "Nehalem")]
# The prompt fills one block, and has a few tokens more.
PROMPT = random_prompt(BLOCK_TOKENS + 6, seed=1)
REQUEST = {"prompt": PROMPT, "max_tokens": 8, "temperature": 0, "logprobs": 0, "ignore_eos": True}


def record_answers(model: Path, home: Path, cache: Path) -> dict[str, object]:
    answers: dict[str, object] = {}
    for kv_type in ("16bit", "8bit"):
        choices = []
        for launcher in LAUNCHERS:
            flags = ("--kv-type", kv_type, "--nvme-dir", cache, "--nvme-cache", "1Mi")
            with Server(model, home, *flags, launcher=launcher) as server:
                choices += server.post("/v1/completions", REQUEST)["choices"]
        (text,) = {choice["text"] for choice in choices}
        answers[kv_type] = {"text": text, "logprobs": choices[0]["logprobs"]["token_logprobs"]}
    return answers


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    version = run_rekindle("--version").stdout.strip()
    for folder in (FOLDER, MISTRAL):
        write_model = write_tiny_mistral if folder == MISTRAL else write_tiny_model
        with tempfile.TemporaryDirectory() as home:
            model = write_model(Path(home, "model"), trained_model_folder())
            answers = record_answers(model, Path(home), folder / "kv")
        record = {"written_by": version, "request": REQUEST, "answers": answers}
        (folder / "expected.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
