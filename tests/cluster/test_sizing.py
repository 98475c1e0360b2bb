"""The operator sizes a pool from what `rekindle inspect` says of its model."""

import json
import math

import pytest

from tests.cluster.installation import MODELS, WIDE_MODEL
from tests.cluster.kube import get, pods
from tests.harness.program import run_rekindle
from tests.harness.waiting import wait_for

# The memory of a small pool without its weights: the program, and two caches of 16 MiB.
BASE_MIB = 1024 + 2 * 16


def memory_request(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]["memory"]


@pytest.mark.oldest
def test_the_request_follows_the_quantisation_and_a_refusal_spares_the_agent(
    release, endpoint, start_pool
):
    def check_sizes(*flags):
        report = json.loads(run_rekindle("inspect", MODELS / "wide", "--json", *flags).stdout)
        (agent,) = pool.settle(1).pods()
        status = pool.read()["status"]
        assert status["weightBytes"] == report["weight_bytes"]
        assert status["kvBytesPerToken"] == report["kv_bytes_per_token"]
        assert memory_request(agent) == f"{BASE_MIB + math.ceil(report['weight_bytes'] / 2**20)}Mi"
        assert endpoint.chat("sized").usage["completion_tokens"] == 16
        return memory_request(agent)

    pool = start_pool("sized", model=WIDE_MODEL)
    plain = check_sizes()
    pool.patch(engine={"quantization": "int4"})
    assert check_sizes("--quantization=int4") != plain

    agents = pool.pod_names()
    pool.patch(engine={"maxModelLen": 1_000_000})
    assert "this model's context is" in pool.wait_for_reason("ModelRefused")
    assert endpoint.chat("sized").usage["completion_tokens"] == 16
    pool.patch(engine={"maxModelLen": None})
    assert pool.settle(1).pod_names() == agents
    wait_for(lambda: not pods(release.namespace, "rekindle.dev/resolver"), "the inspectors to go")


def test_a_quota_that_forbids_the_inspector_does_not_block_an_update(release, start_pool):
    pool = start_pool("tight").settle(1)
    release.kubectl("create", "quota", "tight", f"--hard=pods={len(pods(release.namespace))}")
    try:
        quota = f"/api/v1/namespaces/{release.namespace}/resourcequotas/tight"
        wait_for(lambda: get(quota)["status"], "the quota")
        pool.patch(model={"path": "second"}, strategy={"type": "Recreate"})
        (agent,) = pool.settle(1).pods()
        assert "--model=/mnt/model/second" in agent["spec"]["containers"][0]["args"]
        assert "weightBytes" not in pool.read()["status"]
    finally:
        release.kubectl("delete", "quota", "tight")
