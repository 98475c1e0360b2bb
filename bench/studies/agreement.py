"""Puts one load on a real `rekindle serve` with aiperf and `rekindle bench` in turn.

Exits with 1 if the median over the rounds of any figure's ratio is more than 5% from 1.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.models import TRAINED_MODEL_ID, download
from tests.harness.processes import MODEL, NO_LOWER_TIERS, Server
from tests.harness.program import reported_runs

AIPERF = Path(sys.executable).with_name("aiperf")
TOLERANCE = 0.05
FIGURES = ["TTFT, ms", "Inter-token latency, ms", "End to end, ms", "Output tokens/s"]


def run_offline(command: list[str]) -> str:
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout


def measure_with_aiperf(url: str, args: argparse.Namespace, seed: int) -> tuple[list[float], int]:
    """Returns the figures, and the prompts' length as the server counted it, template included."""
    command = [str(AIPERF), "profile", "--url", url, "--model", MODEL, "--tokenizer", args.model]
    command += ["--endpoint-type", "chat", "--streaming", "--use-server-token-count"]
    command += ["--no-gpu-telemetry", "--no-server-metrics", "--ui", "none", "--workers-max", "1"]
    command += ["--extra-inputs", '{"ignore_eos": true, "temperature": 0}']
    command += [f"--isl={args.input_tokens}", f"--osl={args.output_tokens}"]
    command += [f"--concurrency={args.concurrency}", f"--request-count={args.requests}"]
    with tempfile.TemporaryDirectory() as folder:
        run_offline([*command, f"--random-seed={seed}", f"--artifact-dir={folder}"])
        report = json.loads(Path(folder, "profile_export_aiperf.json").read_text())
    if report["request_count"]["avg"] != args.requests:
        raise SystemExit("some of aiperf's requests failed")
    names = ["time_to_first_token", "inter_token_latency", "request_latency"]
    figures = [report[name]["avg"] for name in [*names, "output_token_throughput"]]
    return figures, round(report["input_sequence_length"]["avg"])


def measure_with_bench(url: str, args: argparse.Namespace, input_tokens: int) -> list[float]:
    command = ["bench", url, f"--input-tokens={input_tokens}"]
    command += [f"--output-tokens={args.output_tokens}", f"--concurrency={args.concurrency}"]
    [report] = reported_runs(*command, f"--requests={args.requests}")
    if report["failed"]:
        raise SystemExit(f"some of bench's requests failed: {report['failures']}")
    latencies = [1000 * report[name]["mean"] for name in ["ttft_s", "itl_s", "e2e_s"]]
    return [*latencies, report["output_tokens_per_s"]]


def compare(theirs: list[list[float]], ours: list[list[float]]) -> bool:
    agree = True
    print(f"{'':24} {'aiperf':>8} {'bench':>8} {'ratio':>6}  ratio in each round")
    for i, name in enumerate(FIGURES):
        ratios = [b[i] / a[i] for a, b in zip(theirs, ours, strict=True)]
        medians = [statistics.median(figures[i] for figures in side) for side in (theirs, ours)]
        ratio, each = statistics.median(ratios), " ".join(f"{r:.3f}" for r in ratios)
        print(f"{name:24} {medians[0]:8.1f} {medians[1]:8.1f} {ratio:6.3f}  {each}")
        agree &= abs(ratio - 1) <= TOLERANCE
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-agreement", description=__doc__)
    # Offline, aiperf finds a tokenizer only in the hub's cache, which `download` fills.
    parser.add_argument("model", nargs="?", default=TRAINED_MODEL_ID, help="a hub id")
    parser.add_argument("--concurrency", type=int, default=2)
    parser.add_argument("--requests", type=int, default=6)
    parser.add_argument("--input-tokens", type=int, default=128)
    parser.add_argument("--output-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    theirs, ours = [], []
    # The server gets half the cores, so that the tools' own work does not slow it.
    flags = (*NO_LOWER_TIERS, "--threads", max(1, len(os.sched_getaffinity(0)) // 2))
    with (
        tempfile.TemporaryDirectory() as home,
        Server(download(args.model), Path(home), *flags) as server,
    ):
        url = server.url
        measure_with_bench(url, args, args.input_tokens)  # The server's first steps are slow.
        for seed in range(args.rounds):
            print(f"round {seed + 1} of {args.rounds}", file=sys.stderr)
            figures, input_tokens = measure_with_aiperf(url, args, seed)
            theirs.append(figures)
            ours.append(measure_with_bench(url, args, input_tokens))
    return 0 if compare(theirs, ours) else 1


if __name__ == "__main__":
    sys.exit(main())
