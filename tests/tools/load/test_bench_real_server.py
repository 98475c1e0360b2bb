"""`rekindle bench` against the real server."""

import json
import subprocess

import pytest

from tests.harness.program import BINARY


@pytest.fixture
def bench(server, tmp_path):
    def run(flags, code=0):
        report = tmp_path / "report.json"
        command = [BINARY, "bench", "--url", server.url, "--json", report, *flags.split()]
        assert subprocess.run(command).returncode == code
        return json.loads(report.read_text())["runs"][0]

    return run


@pytest.mark.parametrize("route", ["chat", "completions", "token-ids"])
def test_lengths_are_exact_in_the_servers_tokens(bench, route):
    run = bench(f"--route {route} --input-tokens 90 --output-tokens 6 --concurrency 2 --requests 2")
    assert (run["requests"], run["failed"], run["cached_fraction"]) == (2, 0, 0)
    assert (run["mean_input_tokens"], run["mean_output_tokens"]) == (90, 6)
    assert run["e2e_s"]["mean"] == pytest.approx(run["ttft_s"]["mean"] + 5 * run["itl_s"]["mean"])


def test_a_document_is_computed_once(bench):
    run = bench(
        "--scenario documents --users 1 --think-time 10ms --requests 3"
        " --document-tokens 128 --input-tokens 32 --output-tokens 2"
    )
    assert run["cached_fraction"] == pytest.approx(2 * 128 / (3 * 160))


def test_a_chats_last_answer_is_cached_too(bench):
    run = bench(
        "--scenario chat --concurrency 1 --requests 2 --input-tokens 60 --output-tokens 8 --seed 1"
    )
    # The first block ends within the first answer, so it is a hit only if that answer was cached.
    assert run["cached_fraction"] * run["mean_input_tokens"] * 2 == pytest.approx(64)


def test_the_servers_refusal_is_shown(bench):
    run = bench("--input-tokens 9000 --requests 2", code=1)
    [(cause, count)] = run["failures"].items()
    assert cause.startswith("HTTP 400") and "9000 tokens" in cause and count == 2
