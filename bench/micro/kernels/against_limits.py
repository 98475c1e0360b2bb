"""Measures Rekindle's CPU backend against this machine's limits, in turns."""

import random
import sys
from contextlib import closing
from statistics import median

from ours import parse_options, start_ours
from workloads import WORKLOADS, Limits, read_config


def main() -> int:
    options = parse_options(WORKLOADS)
    config = read_config(options.model)
    text = random.Random(0).choices(range(config["vocab_size"]), k=10_000)
    print("| Workload | Tokens a second | Limit | Share | Its range | Floor | GFLOP/s | GB/s |")
    print("|---" * 8 + "|")
    all_reached = True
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
            all_reached &= rate >= work.share * limit
            print(
                f"| {name} | {rate:,.0f} | {limit:,.0f} | {rate / limit:.0%} "
                f"| {min(rates) / limit:.0%} to {max(rates) / limit:.0%} | {work.share:.0%} "
                f"| {limits.flops_per_s / 1e9:.0f} | {limits.bytes_per_s / 1e9:.1f} |"
            )
    return 0 if all_reached else 1


if __name__ == "__main__":
    sys.exit(main())
