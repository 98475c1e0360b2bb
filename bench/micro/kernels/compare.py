"""Measures this machine's limits, llama.cpp and Rekindle's CPU backend in one run."""

import argparse
import tempfile
from contextlib import closing
from pydoc_data.topics import topics
from statistics import median

import llama_cpp
import numpy as np
import tokenizers

from bench.micro.kernels.best_settings import best_settings, choices
from bench.micro.kernels.llama_side import LlamaCpp
from bench.micro.kernels.ours import WEIGHTS, Rekindle, parse_options
from bench.micro.kernels.to_gguf import GgufFiles
from bench.micro.kernels.workloads import WORKLOADS, Limits

# Our next token may be this far below llama.cpp's best logit. llama.cpp rounds activations, and the
# two sides quantise weights differently. A token chosen at random is 10 to 20 below.
LOGIT_MARGINS = {"16bit": 0.25, "fp8": 1.0, "int4": 4.0}
# The logits of random weights lie too close together for those margins to show much, and near ties
# in routing move them further than that. So the two sides' logits must instead correlate this
# well. For unrelated models the figure is about 0.
LEAST_CORRELATIONS = {"16bit": 0.98, "fp8": 0.9, "int4": 0.5}


def figure(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 100 else 1}f}"


def spread(rates: list[float]) -> str:
    return f"{figure(median(rates))} ({figure(min(rates))}-{figure(max(rates))})"


def row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def heading(*cells: str) -> str:
    return row(*cells) + "\n" + "|---" * len(cells) + "|"


def correlation(ours: Rekindle, theirs: LlamaCpp, streams: int) -> float:
    """Returns the least correlation between the two sides' last logits of a sequence."""
    with tempfile.NamedTemporaryFile() as file:
        ours.ask(logits_file=file.name)
        logits = np.fromfile(file.name, np.float32).reshape(streams, -1)
    pairs = zip(logits, theirs.last_logits(streams), strict=True)
    return float(np.min([np.corrcoef(*pair)[0, 1] for pair in pairs]))


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._files = GgufFiles(options.model, options.cache)
        tokenizer = tokenizers.Tokenizer.from_file(str(options.model / "tokenizer.json"))
        self._text: list[int] = tokenizer.encode("\n".join(topics.values())).ids
        self._their_bits = 0.0

    def speed_row(self, ours: Rekindle, limits: Limits, name: str) -> str:
        work, threads = WORKLOADS[name], self._options.threads
        sequences = work.sequences(self._text)
        settings = best_settings(self._files, WEIGHTS[ours.weights], threads, work, sequences)
        with closing(LlamaCpp(self._files, settings, threads, sequences)) as theirs:
            for side in (theirs, ours):
                work.prepare(side, sequences)
                work.rate(side, sequences)
            their_rates, our_rates = [], []
            for _ in range(self._options.rounds):
                limits.sample()
                their_rates.append(work.rate(theirs, sequences))
                our_rates.append(work.rate(ours, sequences))
            shortfalls = theirs.shortfalls(ours.top_tokens[-work.streams :])
            likeness = correlation(ours, theirs, work.streams)
            same = np.equal(ours.top_tokens, theirs.top_tokens)
            self._their_bits = theirs.bits_per_weight()
        if self._options.random:
            if not likeness >= LEAST_CORRELATIONS[ours.weights]:
                raise SystemExit(f"{name}: the sides' logits have a correlation of only {likeness}")
        elif not all(shortfall <= LOGIT_MARGINS[ours.weights] for shortfall in shortfalls):
            raise SystemExit(f"{name}: the sides disagree on the next tokens, by {shortfalls}")
        searched = choices(self._files, work, settings.weights)
        limit = limits.rate(work)
        return row(
            ours.weights,
            name,
            spread(their_rates),
            spread(our_rates),
            f"{median(our_rates) / median(their_rates):.2f}",
            figure(limit) if limit else "",
            f"{same.sum()} of {same.size}",
            f"{likeness:.4f}",
            ", ".join(f"{key}={getattr(settings, key)}" for key in searched),
        )

    def size_row(self, ours: Rekindle) -> str:
        """Describes the weights that the last call of speed_row() compared."""
        loaded = ours.loaded
        return row(
            ours.weights,
            f"{self._their_bits:.2f} ({WEIGHTS[ours.weights]})",
            f"{8 * loaded.packed_bytes / loaded.parameters:.2f}",
            f"{loaded.packed_bytes / 1e6:,.1f}",
            f"{loaded.resident_bytes / 1e6:,.1f}",
            f"{loaded.resident_bytes / loaded.packed_bytes:.3f}",
            f"{ours.peak_resident_bytes() / 1e6:,.0f}",
            f"{loaded.load_seconds:.1f}",
        )


def main() -> None:
    options = parse_options(WORKLOADS)
    comparison = Comparison(options)
    size_rows = []
    # The limits are measured in another process, so that their buffer is not part of our peak.
    with closing(Rekindle(options, "16bit")) as probe:
        print(f"Rekindle: {probe.loaded.target}, {options.threads} threads")
        features = llama_cpp.llama_print_system_info().decode()
        print(f"llama-cpp-python {llama_cpp.__version__}: {features}")
        print(f"Tokens a second, as the median (and range) of {options.rounds} rounds:\n")
        rates = ("llama.cpp", "Rekindle", "Ratio", "Limit")
        checks = ("Same top token", "Correlation")
        print(heading("Weights", "Workload", *rates, *checks, "llama.cpp's settings"))
        for weights in options.weights or WEIGHTS:
            with closing(Rekindle(options, weights)) as ours:
                limits = Limits(ours, probe)
                for name in options.workload or WORKLOADS:
                    print(comparison.speed_row(ours, limits, name))
                size_rows.append(comparison.size_row(ours))
    print(
        f"\nLimits: {limits.flops_per_s / 1e9:.0f} GFLOP/s, {limits.bytes_per_s / 1e9:.1f} GB/s\n"
    )
    sizes = ("Packed MB", "Resident MB", "Ratio", "Peak MB, with KV", "Seconds to load")
    print(heading("Weights", "llama.cpp's bits a weight", "Ours", *sizes), *size_rows, sep="\n")


if __name__ == "__main__":
    main()
