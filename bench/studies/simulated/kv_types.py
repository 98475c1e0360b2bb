"""What 8-bit KV does for Samsung's server, and how much that rests on its decode kernel's rate."""

import tempfile
from pathlib import Path

from bench.studies.runs import print_row, simulate_each
from bench.studies.simulated.scheduling import SAMSUNG_WINDOW
from bench.studies.simulated.validate import SAMSUNG
from tests.harness.program import ROOT

PROFILE = ROOT / "tools/simulate/profiles/samsung.yaml"
DECODE_KEY = "step-per-decode-context: "


def with_slower_decode(share: float) -> str:
    """Returns the profile's text, with decode attention slowed to `share` of its rate."""
    before, after = PROFILE.read_text().split(DECODE_KEY)
    nanoseconds, rest = after.split("ns", 1)
    return f"{before}{DECODE_KEY}{float(nanoseconds) / share:.3f}ns{rest}"


def samsung_8bit() -> None:
    with tempfile.TemporaryDirectory() as folder:
        slower = Path(folder) / "slower.yaml"
        slower.write_text(with_slower_decode(0.8))
        cases = {
            **{f"1200, seed {seed}": ["--users=1200", f"--seed={seed}"] for seed in (1, 2, 3)},
            "1200, decode attention at 80%": ["--users=1200", f"--hardware={slower}"],
            **{str(users): [f"--users={users}"] for users in (1350, 1500)},
        }
        common = [*SAMSUNG, *SAMSUNG_WINDOW, "--kv-type=8bit"]
        runs = simulate_each([[*common, *flags] for flags in cases.values()])
    print_row("users", "within targets", "p99 TTFT", "mean ITL")
    for name, run in zip(cases, runs, strict=True):
        ttft, itl = run["ttft_s"]["p99"], run["itl_s"]["mean"]
        print_row(name, f"{run['slo_attainment']:.1%}", f"{ttft:.2f} s", f"{1000 * itl:.0f} ms")
