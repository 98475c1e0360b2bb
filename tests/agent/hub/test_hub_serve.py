"""`rekindle serve` of a model that it has yet to download."""

import contextlib
import fcntl
import json
import re
import threading

import pytest

from tests.harness.metrics import series_values
from tests.harness.mock_hub import HUB_MODEL, WEIGHTS, blob_name
from tests.harness.models import FAMILY_CHECKPOINTS, files_of, plain_tokenizer
from tests.harness.program import EMULATED_CUDA
from tests.harness.waiting import wait_for
from tests.harness.web import http

SERVE = (HUB_MODEL, "--port=0")
CPU = (*SERVE, "--device=cpu", "--threads=1")


@pytest.fixture
def hub(hub):
    """The mock hub, with a model that can be served."""
    hub.files = files_of(FAMILY_CHECKPOINTS / "qwen2")
    hub.files["tokenizer.json"] = plain_tokenizer("a").encode()
    return hub


def patch(hub, name, **fields):
    hub.files[name] = json.dumps(json.loads(hub.files.get(name, "{}")) | fields).encode()


@contextlib.contextmanager
def serving(hub, *flags):
    """Yields a function that reads the log up to a pattern, and returns the match."""
    with hub.start(*CPU, *flags, verb="serve") as process:

        def read_until(pattern):
            for line in process.stderr:
                if found := re.search(pattern, line):
                    return found
            pytest.fail(f"the server ended without logging {pattern}")

        try:
            yield read_until
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("name", "fields", "flags", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, (), "gpt2"),
        (
            "config.json",
            {
                "hidden_size": 65536,
                "intermediate_size": 1 << 20,
                "num_hidden_layers": 500,
                "head_dim": 16,
                "layer_types": None,
            },
            (),
            "the model's weights take",
        ),
        ("generation_config.json", {"num_beams": 4}, (), "num_beams"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, (), "Unigram"),
        ("tokenizer_config.json", {"chat_template": "{% if %}"}, (), "template"),
        ("config.json", {}, ("--max-model-len=99999999",), "--max-model-len is 99999999"),
        ("config.json", {}, ("--host-cache=1Pi",), "--host-cache asks for"),
        ("config.json", {}, ("--device-cache=1Pi",), "--device-cache asks for"),
        ("config.json", {}, ("--shared-cache=1Gi",), "--shared-cache needs --shared-dir"),
    ],
)
def test_what_cannot_be_served_is_refused_before_its_weights(hub, name, fields, flags, message):
    patch(hub, name, **fields)
    assert message in hub.refusal(*CPU, *flags, verb="serve")
    assert not hub.transfers()


def test_the_doctor_checks_the_config_first_too(hub):
    patch(hub, "config.json", model_type="gpt2")
    assert "gpt2" in hub.refusal(HUB_MODEL, "--device=cpu", verb="doctor")
    assert not hub.transfers()


def test_the_driver_is_checked_before_the_hub_is_asked(hub):
    refusal = hub.refusal(*SERVE, "--device=cuda", verb="serve", REKINDLE_CUDA_MODULE="absent.so")
    assert "--device cuda: the CUDA module" in refusal
    assert not hub.requests


@pytest.mark.needs_cuda_toolkit
@pytest.mark.parametrize(
    ("fields", "flags", "message"),
    [
        ({"intermediate_size": 1 << 20}, (), "leaves no room for KV: GPU 0 has"),
        ({}, ("--device-cache=2Gi",), "but GPU 0 has room for"),
        ({"head_dim": 48}, (), "--device cpu can run it"),
    ],
)
def test_the_gpu_is_checked_before_the_weights(hub, fields, flags, message):
    hub.files["config.json"] = (FAMILY_CHECKPOINTS / "llama3/config.json").read_bytes()
    patch(hub, "config.json", **fields)
    flags = (*SERVE, "--device=cuda", *flags)
    assert message in hub.refusal(*flags, verb="serve", REKINDLE_CUDA_MODULE=str(EMULATED_CUDA))
    assert not hub.transfers()


def test_the_cost_of_a_start_is_scraped_while_it_accrues(hub):
    release = threading.Event()

    def hold_back(request, data):
        release.wait()
        request.reply(200, data)

    hub.faults[WEIGHTS] = [hold_back]
    (hub.home / "share").write_text("0.25")
    prices = ("--price-gpu-hour=3600", "--price-node-hour=3600", "--node-share-file=share")
    with serving(hub, "--metrics-port=0", *prices) as read_until:
        url = read_until(r"metrics at (\S+)/metrics")[1]

        def dollars_and_idle_seconds():
            page = http(f"{url}/metrics")[2].decode()
            return (
                sum(series_values(page, "rekindle_cost_dollars_total", component="gpu")),
                sum(series_values(page, "rekindle_cost_dollars_total", component="node")),
                sum(series_values(page, "rekindle_device_seconds_total", use="idle")),
            )

        try:
            wait_for(lambda: min(dollars_and_idle_seconds()) >= 0.5, "the cost to accrue")
            assert http(f"{url}/healthz")[0] == 503
        finally:
            release.set()
        read_until("serving")
        gpu, node, idle = dollars_and_idle_seconds()
        assert gpu >= 2 and idle >= 2
        assert 0.5 <= node < gpu / 2


def test_a_download_that_another_process_never_finishes_ends_the_start(hub):
    locks = hub.repo.parent / ".locks" / hub.repo.name
    locks.mkdir(parents=True)
    with (locks / f"{blob_name(WEIGHTS, hub.files[WEIGHTS])}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        refusal = hub.refusal(*CPU, "--stall-timeout=3s", verb="serve")
    assert "giving up after 3s without progress while waiting for another download" in refusal


def test_waiting_for_a_rate_limit_is_no_stall(hub):
    hub.faults[WEIGHTS] = [lambda request, _: request.reply(429, b"", {"Retry-After": 4})]
    with serving(hub, "--stall-timeout=3s") as read_until:
        read_until("trying again in 5s")
        read_until("serving")
