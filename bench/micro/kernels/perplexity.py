"""Measures the perplexity of each kind of weights, ours and llama.cpp's, on the same tokens."""

import argparse
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import tokenizers

from bench.micro.kernels.compare import heading, row
from bench.micro.kernels.llama_side import LlamaCpp, Settings
from bench.micro.kernels.ours import WEIGHTS, Rekindle, Sequences, parse_options
from bench.micro.kernels.to_gguf import GgufFiles
from bench.micro.kernels.workloads import WORKLOADS

# Prose, code and a manual, from Debian 12's base-files, libpython3.11 and perl-modules.
TEXTS = [
    Path("/usr/share/common-licenses/GPL-3"),
    Path("/usr/lib/python3.11/argparse.py"),
    Path("/usr/share/perl/5.36/pod/perldiag.pod"),
]
# A text is cut into windows of this many tokens. Each is computed without those before it.
WINDOW_TOKENS = 512
BASELINE = "Rekindle 16bit"

LogitsOf = Callable[[list[int]], Any]


def read_windows(options: argparse.Namespace, file: Path) -> Sequences:
    tokenizer = tokenizers.Tokenizer.from_file(str(options.model / "tokenizer.json"))
    try:
        tokens: list[int] = tokenizer.encode(file.read_text(encoding="utf-8")).ids
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"{file}: {error}") from error
    count = min(options.tokens, len(tokens)) // WINDOW_TOKENS
    if count < 2:
        raise SystemExit(f"{file}: the text and --tokens must be {2 * WINDOW_TOKENS} or more")
    return [tokens[i * WINDOW_TOKENS : (i + 1) * WINDOW_TOKENS] for i in range(count)]


def our_logits(ours: Rekindle, tokens: list[int]) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        ours.ask(tokens=tokens, logits_file=file.name)
        return np.fromfile(file.name, np.float32).reshape(len(tokens), -1)


def start_sides(options: argparse.Namespace, stack: ExitStack) -> dict[str, LogitsOf]:
    files = GgufFiles(options.model, options.cache)
    sides: dict[str, LogitsOf] = {}
    for weights in dict.fromkeys(["16bit", *(options.weights or WEIGHTS)]):
        ours = stack.enter_context(closing(Rekindle(options, weights)))
        sides[f"Rekindle {weights}"] = partial(our_logits, ours)
        theirs = LlamaCpp(files, Settings(WEIGHTS[weights]), options.threads, [[0] * WINDOW_TOKENS])
        sides[f"llama.cpp {WEIGHTS[weights]}"] = stack.enter_context(closing(theirs)).logits
    return sides


def log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def score(baseline_logits: Any, logits: Any, next_token: int) -> tuple[float, float, bool]:
    """Returns one prediction's loss, its divergence, and whether its top token is the same."""
    wanted, got = log_softmax(baseline_logits), log_softmax(logits)
    divergence = (np.exp(wanted) * (wanted - got)).sum()
    return -float(got[next_token]), float(divergence), bool(got.argmax() == wanted.argmax())


class Scores:
    """Holds each side's mean, for each window, of three figures of a prediction."""

    def __init__(self) -> None:
        self.losses: dict[str, list[float]] = defaultdict(list)  # Negative log-likelihoods.
        self.divergences: dict[str, list[float]] = defaultdict(list)
        self.same_top: dict[str, list[float]] = defaultdict(list)

    def add_window(self, sides: dict[str, LogitsOf], window: list[int]) -> None:
        baseline = sides[BASELINE](window[:-1])
        for name, logits_of in sides.items():
            logits = baseline if name == BASELINE else logits_of(window[:-1])
            columns = zip(*map(score, baseline, logits, window[1:]), strict=True)
            loss, divergence, same_top = map(fmean, columns)
            self.losses[name].append(loss)
            self.divergences[name].append(divergence)
            self.same_top[name].append(same_top)

    def change(self, name: str, base: str, windows: slice) -> str:
        """Returns the change in perplexity, with its standard error over paired windows."""
        pairs = zip(self.losses[name][windows], self.losses[base][windows], strict=True)
        gaps = [loss - base_loss for loss, base_loss in pairs]
        ratio = math.exp(fmean(gaps))
        return f"{ratio - 1:+.2%} ± {ratio * stdev(gaps) / math.sqrt(len(gaps)):.2%}"

    def print_table(self, title: str, windows: slice) -> None:
        print(f"\n{title}, {len(self.losses[BASELINE][windows])} windows:\n")
        print(heading("Weights", "Perplexity", "Change", "Divergence", "Same top token"))
        for name, losses in self.losses.items():
            figures = (
                f"{math.exp(fmean(losses[windows])):.3f}",
                self.change(name, BASELINE, windows),
                f"{fmean(self.divergences[name][windows]):.4f}",
                f"{fmean(self.same_top[name][windows]):.1%}",
            )
            print(row(name, *figures))
        if "Rekindle int4" in self.losses:
            print("\nint4 against q4_0:", self.change("Rekindle int4", "llama.cpp q4_0", windows))


def main() -> None:
    options = parse_options(WORKLOADS)
    texts = {file: read_windows(options, file) for file in options.text or TEXTS}
    scores = Scores()
    with ExitStack() as stack:
        sides = start_sides(options, stack)
        for file, windows in texts.items():
            for window in windows:
                scores.add_window(sides, window)
            scores.print_table(str(file), slice(-len(windows), None))
    if len(texts) > 1:
        scores.print_table("All texts", slice(None))


if __name__ == "__main__":
    main()
