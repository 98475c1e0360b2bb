"""Measures Rekindle's CPU backend and this machine's limits, in alternating rounds."""

import random
from contextlib import closing
from statistics import median

from bench.micro.kernels.ours import parse_options, start_ours
from bench.micro.kernels.workloads import WORKLOADS, Limits, read_config


def main() -> None:
    options = parse_options(WORKLOADS)
    config = read_config(options.model)
    text = random.Random(0).choices(range(config["vocab_size"]), k=10_000)
    print("| Workload | Tokens a second | Limit | Share | Its range | GFLOP/s | GB/s |")
    print("|---" * 7 + "|")
    with closing(start_ours(options)) as ours:
        for name in options.workload or WORKLOADS:
            work, limits = WORKLOADS[name], Limits(config, ours)
            sequences = work.sequences(text)
            work.prepare(ours, sequences)
            work.rate(ours, sequences)
            rates = []
            for _ in range(options.rounds):
                limits.sample()
                rates.append(work.rate(ours, sequences))
            rate, limit = median(rates), limits.rate(work)
            print(
                f"| {name} | {rate:,.0f} | {limit:,.0f} | {rate / limit:.0%} "
                f"| {min(rates) / limit:.0%} to {max(rates) / limit:.0%} "
                f"| {limits.flops_per_s / 1e9:.0f} | {limits.bytes_per_s / 1e9:.1f} |"
            )


if __name__ == "__main__":
    main()
