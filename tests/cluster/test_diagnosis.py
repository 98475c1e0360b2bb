"""A pool that cannot start says why."""

import json

import pytest

from tests.cluster.installation import MODELS, WIDE_MODEL
from tests.cluster.kube import CHART, apply, helm, kubectl
from tests.harness.waiting import wait_for


def test_a_gpu_pool_is_scheduled_onto_gpus_and_misses_the_driver(start_pool):
    pool = start_pool("gpu", model=WIDE_MODEL, gpusPerAgent=4, replicas=2)
    assert "Insufficient nvidia.com/gpu" in pool.wait_for_reason("Unschedulable")

    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "8"}}})
    for node in ("node2", "node3"):
        kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", gpus)
    assert "no NVIDIA driver" in pool.wait_for_reason("AgentFailed")
    wait_for(lambda: pool.nodes() == {"node2", "node3"}, "one agent on each node with GPUs")
    wait_for(
        lambda: "no NVIDIA driver" in pool.kubectl("describe").partition("Events:")[2], "an Event"
    )
    assert "AgentFailed" in pool.kubectl("get")

    pool.patch(model={"path": "first"})
    assert "head sizes 64, 128, 256 and 512" in pool.wait_for_reason("ModelRefused")


def test_each_kind_of_failure_is_named(start_pool):
    models = {"hostPath": {"path": str(MODELS)}}
    absent = {"hostPath": {"path": "/var/lib/absent", "type": "Directory"}}
    never = [{"name": "agent", "imagePullPolicy": "Never"}]
    cases = [
        ({"model": {"path": "third", "volume": models}}, "AgentFailed", "third"),
        ({"model": {"path": "first", "volume": absent}}, "FailedMount", "/var/lib/absent"),
        (
            {"image": "localhost/absent:1", "pod": {"containers": never}},
            "ImageUnavailable",
            "absent",
        ),
        ({"pod": {"serviceAccountName": "nobody"}}, "PodRefused", "nobody"),
        ({"pod": {"nodeSelektor": {"a": "b"}}}, "SpecRefused", "nodeSelektor"),
    ]
    pools = [start_pool(f"broken{number}", **case[0]) for number, case in enumerate(cases)]
    for pool, (_, reason, detail) in zip(pools, cases, strict=True):
        assert detail in pool.wait_for_reason(reason)

    pools[-1].patch(podTemplate={"spec": {"nodeSelektor": None}})
    pools[-1].settle(1)


def test_a_pool_scales_while_its_new_spec_is_refused(start_pool):
    pool = start_pool("refused", replicas=0).settle(0)
    pool.patch(podTemplate={"spec": {"nodeSelektor": {"a": "b"}}})
    pool.wait_for_reason("SpecRefused")
    pool.scale(1)
    wait_for(lambda: pool.read()["status"]["readyReplicas"] == 1, "an agent of the old spec")


def test_a_pod_that_the_kubelet_turns_out_is_reported(start_pool):
    # Naming a node bypasses the scheduler, so it is the kubelet that finds no room.
    greedy = [{"name": "agent", "resources": {"requests": {"cpu": "1000"}}}]
    pool = start_pool("greedy", pod={"nodeName": "node1", "containers": greedy})
    assert "OutOfcpu" in pool.wait_for_reason("Evicted")


@pytest.mark.exclusive
def test_a_stale_crd_is_reported_until_the_documented_step_upgrades_it(release, start_pool):
    pool = start_pool("stale", replicas=0)
    pool.wait_for_reason("Current", kind="CrdCurrent")
    revision = "rekindle.dev/schema-revision=0"
    kubectl("annotate", "--overwrite", "crd", "modelpools.rekindle.dev", revision)
    release.upgrade()
    assert "helm show crds" in pool.wait_for_reason("StaleCrd", kind="CrdCurrent")
    apply(helm("show", "crds", CHART))
    pool.wait_for_reason("Current", kind="CrdCurrent")
