"""The price flags of `rekindle simulate`, and its search for the cheapest deployment."""

import html
import json

import pytest

from tests.harness.program import run_rekindle

# A GPU holds 3 documents, and takes 47 ms to compute one.
DOCUMENTS = (
    "--hardware=samsung --gpus-per-node=2 --device-cache=900MB --nvme-cache=1Ti --slo-ttft=30ms "
    "--scenario=documents --document-tokens=2048 --input-tokens=8 --output-tokens=4 "
    "--warmup=60s --duration=60s"
)
PRICES = "--price-gpu-hour=2 --price-nvme-tib-month=73"


def run(flags, *more):
    return run_rekindle("simulate", *flags.split(), *more)


@pytest.fixture
def simulate(tmp_path):
    def report(flags):
        done = run(flags, f"--json={tmp_path}/report.json", f"--html={tmp_path}/report.html")
        assert done.returncode == 0, done.stderr
        page = html.unescape((tmp_path / "report.html").read_text())
        return json.loads((tmp_path / "report.json").read_text()), page, done.stdout

    return report


def test_one_server_is_priced_with_and_without_nvme(simulate):
    power = "--price-kwh=1 --watts-gpu-idle=50 --watts-gpu-busy=50 --watts-node=400"
    report, page, _ = simulate(f"{DOCUMENTS} --users=10 --compare-nvme {PRICES} {power}")
    stored, plain = report["runs"]
    assert stored["cached_fraction"] > plain["cached_fraction"]
    assert (stored["cost"]["estimated_watts"], plain["cost"]["estimated_watts"]) == (502, 500)
    dollars = {"gpu": 4, "node": 0, "host": 0, "nvme": 0.1, "shared": 0, "electricity": 0.502}
    assert stored["cost"]["dollars_per_hour"] == pytest.approx({**dollars, "total": 4.602})
    # The server writes 2 tokens a second, and costs 4.5 dollars an hour.
    assert plain["cost"]["dollars_per_million_output_tokens"] == pytest.approx(625, rel=0.1)
    assert all(text in page for text in ("per watt (estimate)", "Load, in users", "without NVMe"))


def test_without_prices_a_report_has_no_cost(simulate):
    report, page, table = simulate(f"{DOCUMENTS} --users=2")
    assert "cost" not in report["runs"][0]
    assert "Dollars" not in page + table


def test_the_buying_question_is_answered_in_every_form(simulate):
    report, page, table = simulate(f"{DOCUMENTS} --users=8 --find-cheapest --seeds=1 {PRICES}")
    advice = report["advice"]
    best = report["runs"][advice["cheapest_runs"][-1]]
    assert (best["load"], best["cost"]["gpus"], best["cost"]["nvme_bytes"]) == ("8 users", 1, 2**38)
    assert advice["nvme_pays_from"] == 4
    assert "NVMe of 0 or 256 GiB or 1 TiB" in advice["searched"]
    assert all(text in page and text in table for text in (*advice["findings"], advice["searched"]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--find-cheapest", "--buy-gpu; and --price-host-tib-month or --buy-host-tib; and"),
        (f"--find-cheapest {PRICES} --host-cache=0 --shared-cache=1T", "give --price-shared-tib"),
        (f"--find-cheapest {PRICES} --nodes=2", "give --max-gpus"),
        (f"--find-cheapest {PRICES} --find-capacity", "no --find-capacity"),
        (f"--find-cheapest {PRICES} --host-cache=0 --input-tokens=1,2", "one value of --input"),
        (f"--find-cheapest {PRICES} --try-nvme-cache=4Ei", "too large to price"),
        ("--max-gpus=4", "need --find-cheapest"),
        ("--compare-nvme --nvme-cache=0", "needs an --nvme-cache"),
        ("--watts-node=500", "give a price too"),
    ],
)
def test_a_refusal_names_its_cause(flags, cause):
    refused = run(flags)
    assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
