"""Measures Rekindle's CPU backend and this machine's limits, in alternating rounds."""

import argparse
import random
from contextlib import closing
from statistics import median

from bench.micro.kernels.ours import Rekindle, parse_options
from bench.micro.kernels.workloads import WORKLOADS, Limits, read_config


def print_rows(options: argparse.Namespace, ours: Rekindle) -> None:
    config = read_config(options.model)
    text = random.Random(0).choices(range(config["vocab_size"]), k=10_000)
    for name in options.workload or WORKLOADS:
        work, limits = WORKLOADS[name], Limits(ours, probe=ours)
        sequences = work.sequences(text)
        work.prepare(ours, sequences)
        work.rate(ours, sequences)
        rates = []
        for _ in range(options.rounds):
            limits.sample()
            rates.append(work.rate(ours, sequences))
        rate, shares = median(rates), "| | |"
        if limit := limits.rate(work):
            shares = f"| {limit:,.0f} | {rate / limit:.0%} "
            shares += f"| {min(rates) / limit:.0%} to {max(rates) / limit:.0%}"
        print(
            f"| {ours.weights} | {name} | {rate:,.0f} {shares} "
            f"| {limits.flops_per_s / 1e9:.0f} | {limits.bytes_per_s / 1e9:.1f} |"
        )


def main() -> None:
    options = parse_options(WORKLOADS)
    print("| Weights | Workload | Tokens a second | Limit | Share | Its range | GFLOP/s | GB/s |")
    print("|---" * 8 + "|")
    for weights in options.weights or ["16bit"]:
        with closing(Rekindle(options, weights)) as ours:
            print_rows(options, ours)


if __name__ == "__main__":
    main()
