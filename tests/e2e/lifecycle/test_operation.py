"""Starting, overload, clients that leave, stopping, and what Prometheus sees."""

import contextlib
import json
import re
import signal
import socket
import urllib.error
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import openai
import pytest

from tests.harness.completions import ask, random_prompt
from tests.harness.processes import MODEL, serve_words
from tests.harness.program import run_rekindle
from tests.harness.prometheus import Prometheus
from tests.harness.waiting import PATIENCE_S, wait_for
from tests.harness.web import http

ENDLESS = {"max_tokens": 4000, "ignore_eos": True}


def send(server, **fields):
    """Sends a completion and leaves the answer unread. Closing the socket is a disconnect."""
    body = json.dumps({"model": MODEL, **fields}).encode()
    connection = socket.create_connection(("127.0.0.1", server.port))
    head = f"POST /v1/completions HTTP/1.1\r\nhost: test\r\ncontent-length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def wait_until(server, gauge, value):
    wait_for(lambda: server.metric(gauge) == value, f"{gauge} to be {value}")


def refusal(model, *flags):
    result = run_rekindle(*serve_words(model, "--nvme-cache", 0, *flags))
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_port_in_use_is_named(server, trained_model):
    port = server.port
    assert re.search(rf"{port}.*in use", refusal(trained_model, "--port", port))
    assert server.get("/healthz")


def test_truncated_weights_are_named(trained_model, tmp_path):
    for file in trained_model.glob("*.json"):
        (tmp_path / file.name).symlink_to(file)
    with (trained_model / "model.safetensors").open("rb") as weights:
        (tmp_path / "model.safetensors").write_bytes(weights.read(1_000_000))
    assert re.search(r"model\.safetensors.*(truncated|cut short)", refusal(tmp_path))


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--max-model-len", 9000, "context is 8192"),
        ("--device-cache", "1Mi", "less than one block"),
        ("--device-cache", "500Ti", "--device-cache asks for 500 TiB"),
        ("--host-cache", "500Ti", "--host-cache asks for 500 TiB"),
    ],
)
def test_settings_that_cannot_work_are_named(trained_model, flag, value, message):
    assert message in refusal(trained_model, flag, value)


@pytest.mark.model("light_model")
def test_a_prompt_larger_than_the_pool_is_refused_and_others_are_served(start_server):
    server = start_server("--device-cache", "3Mi")
    with pytest.raises(openai.BadRequestError, match="KV memory holds 128"):
        server.client.completions.create(model=MODEL, prompt=[5] * 200, stream=True)
    assert server.client.completions.create(model=MODEL, prompt=[5] * 100).choices[0].text


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_the_client_leaves(start_server, stream):
    server = start_server("--max-num-seqs", 1, "--max-batch-tokens", 32, "--device-cache", "256Mi")
    with send(server, prompt=[5] * 8000, max_tokens=1, stream=stream):
        wait_until(server, "rekindle_requests_running", 1)
        with send(server, prompt="Queued", stream=stream, **ENDLESS):
            wait_until(server, "rekindle_requests_waiting", 1)
        wait_until(server, "rekindle_requests_waiting", 0)
    server.wait_until_idle()
    assert server.metric("rekindle_output_tokens_total") == 0
    assert server.metric("rekindle_prompt_tokens_total") < 8000

    with send(server, prompt="Decoding", stream=stream, **ENDLESS):
        wait_for(lambda: server.metric("rekindle_output_tokens_total"), "a token")
    server.wait_until_idle()
    assert server.metric("rekindle_output_tokens_total") < ENDLESS["max_tokens"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_half_closes_gets_its_answer(server, stream):
    with send(server, prompt="Hi", max_tokens=3, ignore_eos=True, stream=stream) as connection:
        connection.shutdown(socket.SHUT_WR)
        response = HTTPResponse(connection)
        response.begin()
        assert response.status == 200 and b'"finish_reason":"length"' in response.read()


def test_a_full_queue_answers_429_and_stays_healthy(start_server):
    server = start_server("--max-num-seqs", 1, "--max-queue", 1)
    with send(server, prompt="One", **ENDLESS), send(server, prompt="Two", **ENDLESS):
        wait_until(server, "rekindle_requests_waiting", 1)
        wait_until(server, "rekindle_requests_running", 1)
        with pytest.raises(openai.RateLimitError) as refused:
            server.client.completions.create(model=MODEL, prompt="Three", stream=True)
        assert int(refused.value.response.headers["retry-after"]) >= 1
        assert server.get("/healthz")
    server.wait_until_idle()
    assert server.client.completions.create(model=MODEL, prompt="Four", max_tokens=1).choices


def test_a_stream_in_progress_outlasts_sigterm(start_server):
    server = start_server()
    stream = server.client.completions.create(
        model=MODEL, prompt="Once", max_tokens=60, stream=True, extra_body={"ignore_eos": True}
    )
    server.process.send_signal(signal.SIGTERM)
    assert list(stream)[-1].choices[0].finish_reason == "length"
    assert server.process.wait(PATIENCE_S) == 0


def test_a_stream_cut_off_by_the_drain_timeout_is_no_success(start_server):
    server = start_server("--drain-timeout", "100ms")
    stream = server.client.completions.create(
        model=MODEL, prompt="Once", stream=True, extra_body=ENDLESS
    )
    server.stop()
    with pytest.raises(openai.APIError, match="shutting down"):
        list(stream)


@pytest.mark.model("tiny_model")
def test_prometheus_scrapes_the_metrics_port(start_server, tmp_path):
    server = start_server("--metrics-port", 0, "--pool", "chat")
    target = re.search(r"metrics at http://(\S+)/metrics", server.log())[1]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        server.get("/metrics")
    server.client.completions.create(
        model=MODEL, prompt=[5] * 10, max_tokens=3, extra_body={"ignore_eos": True}
    )

    with Prometheus(tmp_path, [target]) as prometheus:
        query = prometheus.values
        assert wait_for(lambda: query("up"), "a scrape") == [1]
        assert query(f'rekindle_output_tokens_total{{pool="chat",model="{MODEL}"}}') == [3]
        assert query("sum(rekindle_prompt_tokens_total)") == [10]
        assert query('rekindle_requests_total{code="200"}') == [1]
        assert query("rekindle_time_to_first_token_seconds_count") == [1]
        assert query("rekindle_inter_token_latency_seconds_count") == [2]
        assert query("rekindle_ready_engines") == [1]
        assert query("count(rekindle_cache_capacity_bytes > 0)") == [3]
        assert query("vllm:num_requests_running") == [0]


def test_scrapes_of_many_tenants_that_nobody_reads_hold_up_nothing(
    start_server, tiny_model, tmp_path
):
    (tmp_path / "keys").write_text("".join(f"t{i}: key-{i}\n" for i in range(10_000)))
    server = start_server("--api-keys", tmp_path / "keys", model=tiny_model)
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            unread = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            unread.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert ask(server.client_with("key-9999"), "Hi").output_tokens == 8
        wait_for(lambda: server.metric("rekindle_output_tokens_total", tenant="t9999") == 8, "it")
        assert server.metric("rekindle_output_tokens_total", tenant="t0") == 0


def test_a_crowd_leaves_the_cache_its_descriptors(start_server, tiny_model):
    server = start_server(
        *("--device-cache", "256Ki", "--host-cache", 0),
        model=tiny_model,
        launcher=("prlimit", "--nofile=64:64"),
    )

    def complete(number):
        fields = {"prompt": random_prompt(641, number % 20), "max_tokens": 4, "temperature": 0}
        status, _, body = http(f"{server.url}/v1/completions", fields)
        return status, json.loads(body)["choices"][0]["text"] if status == 200 else None

    alone = [complete(number) for number in range(20)]
    with ThreadPoolExecutor(100) as pool:
        crowded = list(pool.map(complete, range(300)))
    assert all(got in (alone[number % 20], (429, None)) for number, got in enumerate(crowded))
    assert server.prompt_tokens_from("nvme") > 0
    assert server.cache_errors(tier="nvme") == 0
