"""Times our tokenizer and Hugging Face's, each on one thread and on text that it has not seen."""

import os
import statistics
import subprocess
import time
from pathlib import Path

from tokenizers import Tokenizer

from bench.studies.runs import print_row
from tests.harness.program import BUILD, ROOT

TEXTS = {"prose": "docs/**/*.md", "code": "engine/**/*.cc"}
# A result has the seconds taken, the number of tokens, and the sum of their ids as a checksum.
Result = tuple[float, int, int]


def ours(tokenizer: Path, files: list[Path]) -> Result:
    program = BUILD / "bench/micro/tokenizer/bench_tokenize"
    seconds, count, total = subprocess.check_output([program, tokenizer, *files]).split()
    return float(seconds), int(count), int(total)


def theirs(file: Path, files: list[Path]) -> Result:
    """Uses the library's fastest call, which leaves out offsets. Making lists is not timed."""
    tokenizer = Tokenizer.from_file(str(file))
    texts = [one.read_bytes().decode() for one in files]
    start = time.perf_counter()
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    seconds = time.perf_counter() - start
    return seconds, sum(map(len, encodings)), sum(sum(one.ids) for one in encodings)


def measure_tokenizing(tokenizers: list[Path], rounds: int) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print_row("tokenizer", "text", "ours, M tokens/s", "tokenizers", "ratio")
    for tokenizer in tokenizers:
        for kind, pattern in TEXTS.items():
            files = sorted(ROOT.glob(pattern))
            pairs = [(ours(tokenizer, files), theirs(tokenizer, files)) for _ in range(rounds)]
            if any(a[1:] != b[1:] for a, b in pairs):
                raise SystemExit(f"the two give different tokens with {tokenizer}")
            rates = [statistics.median(p[i][1] / p[i][0] / 1e6 for p in pairs) for i in (0, 1)]
            cells = [f"{rate:.2f}" for rate in rates]
            print_row(tokenizer, kind, *cells, f"{rates[0] / rates[1]:.1f}×")
