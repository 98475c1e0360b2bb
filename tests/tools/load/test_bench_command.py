"""The real `rekindle bench` against a mock server on loopback."""

import json
import os
import resource
import signal
import socket
import subprocess
import threading

import pytest

from tests.harness.certificates import make_certificate, server_context
from tests.harness.program import BINARY
from tests.harness.waiting import PATIENCE_S
from tests.tools.load.mock_openai import MockServer

SHORT = "--input-tokens 100 --output-tokens 4"


@pytest.fixture
def mock():
    server = MockServer()
    yield server
    server.stop()


class Bench:
    def __init__(self, folder):
        self.report = folder / "report.json"
        self.env = {"PATH": os.environ["PATH"]}

    def start(self, url, flags, *more):
        command = [BINARY, "bench", "--url", url, "--json", self.report, *flags.split(), *more]
        self.process = subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def finish(self, code):
        try:
            self.output = self.process.communicate(timeout=PATIENCE_S)[0]
        finally:
            self.process.kill()
        assert self.process.returncode == code, self.output
        return json.loads(self.report.read_text())["runs"] if self.report.exists() else None

    def __call__(self, url, flags, *more, code=0):
        self.start(url, flags, *more)
        return self.finish(code)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_sweep_reports_each_run_and_repeats_no_prompt(mock, bench):
    runs = bench(mock.url, f"{SHORT} --concurrency 1,3 --requests 6")
    assert [(run["load"], run["requests"], run["failed"]) for run in runs] == [
        ("1 at once", 6, 0),
        ("3 at once", 6, 0),
    ]
    for run in runs:
        assert (run["kind"], run["cached_fraction"], run["warnings"]) == ("measured", 0.25, [])
        assert run["output_tokens_per_s"] == pytest.approx(4 * run["requests_per_s"])
        assert 0 < run["ttft_s"]["p50"] <= run["e2e_s"]["p50"]
    assert len({body["messages"][0]["content"] for _, _, body in mock.requests}) == 12
    sent = {"model": "mock", "ignore_eos": True, "temperature": 0, "stream": True}
    assert sent.items() <= mock.requests[0][2].items()
    assert mock.connections < 12


def test_prompts_repeat_only_with_a_seed(mock, bench):
    for seed in ["--seed 5", "--seed 5", "", ""]:
        bench(mock.url, f"{SHORT} --requests 1 {seed}")
    prompts = [body["messages"][0]["content"] for _, _, body in mock.requests]
    assert prompts[0] == prompts[1] and len(set(prompts)) == 3


@pytest.mark.parametrize("route", ["chat", "completions", "token-ids"])
@pytest.mark.parametrize("tokens_per_word", [1, 3])
def test_prompts_have_their_length_in_the_servers_tokens(mock, bench, route, tokens_per_word):
    mock.tokens_per_word = tokens_per_word
    bench(mock.url, f"--input-tokens 100,1000 --output-tokens 2 --requests 1 --route {route}")
    assert mock.prompt_tokens == [100, 1000]


def test_a_chat_sends_back_what_the_model_said(mock, bench):
    bench(mock.url, f"{SHORT} --scenario chat --turns 3 --concurrency 1 --requests 4")
    _, second, third, fresh = (body["messages"] for _, _, body in mock.requests)
    assert third[:3] == second
    assert third[3] == {"role": "assistant", "content": " r2t0 r2t1 r2t2 r2t3"}
    assert len(fresh) == 1
    assert mock.prompt_tokens == [100, 204, 308, 100]


def test_a_trace_keeps_its_lengths_and_prefixes(mock, bench, tmp_path):
    rows = [(0, 700, [1, 2]), (10, 900, [1, 3])]
    keys = ("timestamp", "input_length", "hash_ids")
    lines = [json.dumps({"output_length": 3, **dict(zip(keys, r, strict=True))}) for r in rows]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    bench(mock.url, "--seed 1 --trace", tmp_path / "t.jsonl")
    assert sorted(mock.prompt_tokens) == [700, 900]
    words = [body["messages"][0]["content"].split() for _, _, body in mock.requests]
    assert len(os.path.commonprefix(words)) == len(["Continue:"]) + 512


def test_failures_are_counted_by_cause(mock, bench, tmp_path):
    faults = {1: 429, 2: 429, 3: 500, 4: "cut", 5: "drop", 7: "hang"}
    mock.behave = lambda number, _: faults.get(number)
    page = tmp_path / "report.html"
    [run] = bench(mock.url, f"{SHORT} --requests 8 --timeout 3s --html", page)
    assert (run["requests"], run["failed"], len(mock.requests)) == (8, 6, 8)
    assert run["failures"] == {
        "HTTP 429: request 1 <b>failed</b>": 2,
        "HTTP 500: request 3 <b>failed</b>": 1,
        "the connection was closed during the answer": 1,
        "the connection was closed before the answer": 1,
        "no whole answer within 3s": 1,
    }
    assert run["slo_attainment"] <= 0.25
    assert "2 failed: HTTP 429" in bench.output
    assert "2 failed: HTTP 429: request 1 &lt;b&gt;" in page.read_text()


def test_a_run_without_a_success_reports_and_fails(mock, bench):
    mock.behave = lambda *_: 503
    [run] = bench(mock.url, f"{SHORT} --requests 3", code=1)
    assert (run["failed"], run["ttft_s"]["p50"]) == (3, None)


def test_a_plain_server_without_usage_or_chunks_is_measured_with_a_warning(mock, bench):
    mock.reports_usage = mock.is_chunked = False
    [run] = bench(mock.url, f"{SHORT} --requests 3")
    assert (run["failed"], run["mean_output_tokens"], run["cached_fraction"]) == (0, 4, None)
    assert "each chunk counts as a token" in bench.output


def test_thousands_of_streams_are_open_at_once(mock, bench):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    mock.hold_until_open = count = min(3000, hard - 200)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    bench.start(mock.url, f"{SHORT} --rate 5000 --requests {count}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 200), hard))
    [run] = bench.finish(0)
    assert (run["requests"], run["failed"]) == (count, 0)


def test_ctrl_c_still_reports(mock, bench):
    stuck = threading.Event()
    mock.behave = lambda number, _: None if number < 4 else stuck.set() or "hang"
    bench.start(mock.url, f"{SHORT} --concurrency 1,2 --requests 100")
    assert stuck.wait(PATIENCE_S)
    bench.process.send_signal(signal.SIGINT)
    [run] = bench.finish(1)
    assert (run["requests"], run["interrupted"]) == (3, True)
    assert "1 in flight were abandoned" in bench.output


@pytest.mark.parametrize(
    "given, used",
    [
        ("/v1/", "/v1/chat/completions"),
        ("/team", "/team/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/v1/completions", "/v1/completions"),
    ],
)
def test_the_url_may_name_the_api_or_a_route(mock, bench, given, used):
    bench(mock.url + given, f"{SHORT} --requests 1")
    assert mock.requests[0][0] == used


def test_key_model_and_extra_fields_are_sent(mock, bench):
    mock.api_key = "secret"
    bench(mock.url, SHORT, code=1)
    assert "HTTP 401: wrong key; check --api-key" in bench.output
    bench.env["OPENAI_API_KEY"] = "secret"
    extra = '{"ignore_eos": null, "priority": 2}'
    bench(mock.url, f"{SHORT} --requests 1", "--model", 'a "b"', "--extra-body", extra)
    body = mock.requests[0][2]
    assert (body["model"], body["priority"], "ignore_eos" in body) == ('a "b"', 2, False)
    assert "secret" not in bench.output + bench.report.read_text()


@pytest.mark.parametrize(
    "name, is_trusted, error",
    [
        ("IP:127.0.0.1", True, None),
        ("IP:127.0.0.1", False, "not trusted: self-signed"),
        ("DNS:other.invalid", True, "not trusted: IP address mismatch"),
    ],
)
def test_https_checks_the_certificate(bench, tmp_path, name, is_trusted, error):
    certificate, key = make_certificate(tmp_path, "server", valid_for=name)
    if is_trusted:
        bench.env["SSL_CERT_FILE"] = str(certificate)
    server = MockServer(server_context(certificate, key))
    try:
        runs = bench(server.url, f"{SHORT} --concurrency 4", code=1 if error else 0)
    finally:
        server.stop()
    assert error in bench.output if error else runs[0]["failed"] == 0


def test_a_server_that_is_not_there_is_named(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for flags in ["", "--model m"]:
            assert bench(address, flags, code=1) is None
            assert address in bench.output and "cannot connect" in bench.output


@pytest.mark.parametrize(
    "flags, code, message",
    [
        ("--concurrency 2 --rate 3", 1, "only one of"),
        ("--concurrency 1.5", 2, "not a whole number"),
        ("--rate nan", 2, "not a number above 0"),
        ("--input-tokens 2,048", 2, "a comma separates runs"),
        ("--copies 2", 1, "--copies needs --trace"),
        ("--trace t.csv --users 2", 1, "--users does not go with --trace"),
        ("--trace missing.csv", 1, "missing.csv: No such file"),
        ("--turns 2", 1, "--turns needs --scenario chat"),
        ("--think-time 1s", 1, "--think-time needs --users"),
        ("--scenario chat --route token-ids", 1, "cannot use --route token-ids"),
        ("--html missing/report.html", 1, "--html: missing/report.html: No such file"),
        ("--extra-body [1]", 2, "JSON object"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(mock, bench, flags, code, message):
    assert bench(mock.url, flags, code=code) is None
    assert message in bench.output
    assert mock.connections == 0
