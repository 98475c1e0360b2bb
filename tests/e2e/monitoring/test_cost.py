"""The counters of cost, and the request log."""

import json
import os

import pytest

from tests.harness.completions import Stream, ask, random_prompt
from tests.harness.metrics import series_values
from tests.harness.processes import serve_words
from tests.harness.program import run_rekindle
from tests.harness.waiting import wait_for
from tests.harness.web import http

USES = ("prefill", "restore", "decode")


def test_lines_add_up_to_the_counters_and_hold_no_text(cluster, trained_model, tmp_path):
    (tmp_path / "keys").write_text('"a \\"b\\"": key-1\nc: key-2\n')
    prices = ("--price-gpu-hour", 3600, "--buy-node", 2 * 8760 * 3600, "--lifetime-years", 1)
    agent = cluster.agent(trained_model, *prices, "--price-host-tib-month", 1e6)
    controller = cluster.controller([agent], "--api-keys", tmp_path / "keys")
    client = controller.client_with("key-1")
    prompt = "A secret plan. " * 40
    answers = [
        ask(client, prompt, prompt_cache_key="secret", cache_salt="secret") for _ in range(2)
    ]
    cold, warm = records = [controller.record_of(answer.id) for answer in answers]
    assert "secret" not in json.dumps(records)
    assert (cold["tenant"], cold["status"], cold["output_tokens"]) == ('a "b"', 200, 8)
    assert cold["engines"] == [f"{agent.name}/engine-0"]
    assert cold["tokens_by_source"]["computed"] == cold["prompt_tokens"] == warm["prompt_tokens"]
    assert warm["tokens_by_source"]["device"] == warm["cached_tokens"] == answers[1].cached == 128
    for record in records:
        device_s = sum(record["device_s"].values())
        assert 0 < record["device_s"]["prefill"] <= record["ttft_s"] <= record["duration_s"]
        # The GPU costs $1 a second, and the node $2.
        assert record["cost_dollars"] == pytest.approx(3 * device_s, rel=1e-3)

    def counted(use):
        return agent.metric("rekindle_device_seconds_total", tenant='a \\"b\\"', use=use)

    logged = [sum(record["device_s"][use] for record in records) for use in USES]
    wait_for(lambda: list(map(counted, USES)) == pytest.approx(logged, abs=1e-5), "the counters")
    assert agent.metric("rekindle_device_seconds_total", tenant="c") == 0
    wait_for(
        lambda: agent.metric("rekindle_prefill_saved_seconds_total", tier="device"), "the saving"
    )

    # At $1 a second, the GPU's dollars equal its uptime. Busy and idle time must add up to that.
    def unaccounted_s():
        page = agent.get("/metrics")
        (uptime,) = series_values(page, "rekindle_cost_dollars_total", component="gpu")
        return abs(uptime - sum(series_values(page, "rekindle_device_seconds_total")))

    wait_for(lambda: unaccounted_s() < sum(logged) / 4, "attributed and idle time to be the total")


def test_a_client_that_left_and_a_refusal_get_their_lines(start_server, tiny_model):
    server = start_server("--price-gpu-hour", 1, model=tiny_model)
    stream = Stream(server.client, random_prompt(100, 1), 1900, n=32)
    stream.read(until_tokens=1)
    stream.chunks.close()
    left = server.record_of(stream.answer.id)
    assert (left["status"], left["prompt_tokens"]) == (499, 100)
    assert left["output_tokens"] > 0 and left["cost_dollars"] > 0

    status, headers, _ = http(f"{server.url}/v1/completions", {"prompt": "Hi", "top_p": 7})
    refused = server.record_of(headers["x-request-id"])
    assert (status, refused["status"], refused["cost_dollars"]) == (400, 400, 0)


def test_a_log_that_is_full_or_blocks_stalls_no_request(start_server, tiny_model, tmp_path):
    server = start_server("--request-log", "/dev/full", model=tiny_model)
    for _ in range(2):
        ask(server.client, "Hi")
    server.wait_for_count("rekindle_request_log_lost_total", 2)
    server.stop()
    assert server.log().count("the request log is losing lines: /dev/full: No space left") == 1

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDWR), "rb") as pipe:
        server = start_server("--request-log", tmp_path / "pipe", model=tiny_model)
        for _ in range(300):  # Their lines are twice what the pipe holds.
            assert http(f"{server.url}/v1/completions", {"prompt": "Hi", "max_tokens": 1})[0] == 200
        assert len({json.loads(pipe.readline())["id"] for _ in range(300)}) == 300
    ask(server.client, "Hi")
    server.wait_for_log("losing lines.*Broken pipe")
    server.stop()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--price-gpu-hour", "$2.50"], "is not a plain number such as 2.50"),
        (["--buy-gpu", "30,000"], "is not a plain number such as 2.50"),
        (["--price-kwh=-1"], "is not between 0 and"),
        (["--price-kwh", "nan"], "is not between 0 and"),
        (["--lifetime-years", "0"], "is not between 0.01 and"),
        (["--request-log", "/proc/absent/log"], "cannot open the request log /proc/absent/log"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    result = run_rekindle(*serve_words("m", *flags))
    assert result.returncode != 0 and message in result.stderr
