"""Load rises and falls, and replicas follow."""

import urllib.error

import pytest
import yaml

from tests.cluster.installation import Pool, at_pod, lasting_caches, small_spec
from tests.cluster.kube import CHART, helm
from tests.cluster.metrics_adapter import external_metrics
from tests.cluster.traffic import Load
from tests.harness.prometheus import Prometheus
from tests.harness.waiting import wait_for

# An agent has places for four requests, and the pool grows when 80% of them are taken.
SMALL = {"engine": {"maxNumSeqs": 4}, "scaleDownDelay": "2s"}


def crowd(endpoint, model):
    """Keeps six requests open, which calls for a second agent however fast the machine is."""
    body = {"model": model, "prompt": "Hello", "max_tokens": 2000, "ignore_eos": True}
    return Load(lambda: endpoint.open("/v1/completions", body).read(), workers=6, pause=0)


def test_the_operator_follows_the_load_to_zero_and_back(release, endpoint, start_pool):
    bounds = {"minReplicas": 0, "maxReplicas": 2}
    shared = {"shared": lasting_caches("auto")["shared"]}
    pool = start_pool("auto", autoscaling=bounds, cache=shared, **SMALL)
    document = "word " * 1000
    with crowd(endpoint, "auto"):
        pool.settle(2)
        assert endpoint.chat("auto", document).cached == 0
    pool.settle(0)

    # The follower has to wake the pool, since the leader knows nothing of this request. The new
    # agent can find the document only in the shared tier.
    _, follower = release.leader_and_follower()
    assert at_pod(follower, 8000, key=release.key()).chat("auto", document).cached >= 960
    assert "a request is waiting" in pool.kubectl("describe")


def test_a_request_waits_for_a_bounded_time(endpoint, start_pool):
    start_pool("stopped", replicas=0, maxWait="1s").settle(0)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        endpoint.chat("stopped")


def test_an_hpa_follows_the_load_and_the_operator_leaves_it_alone(release, endpoint, tmp_path):
    values = {"pools": {"hpa": small_spec(autoscaling={"maxReplicas": 2}, **SMALL)}}
    pool = Pool(release.namespace, "hpa")
    targets = [f"{pod['status']['podIP']}:9090" for pod in release.settle().controllers()]
    # The chart's PodMonitor would add this label.
    labels = {"namespace": release.namespace}
    with Prometheus(tmp_path, targets, labels=labels) as prometheus, external_metrics(prometheus):
        try:
            release.upgrade(autoscaler="hpa", **values)
            pool.settle(1)
            release.wait_for_model("hpa")
            # If the operator obeyed this, the pool could not grow.
            pool.patch(autoscaling={"maxReplicas": 1})
            pool.wait_for_reason("OtherScaler", kind="Autoscaling")
            with crowd(endpoint, "hpa"), Load(pool.replicas) as seen:
                wait_for(lambda: pool.replicas() > 1, "the HPA to scale up")
                release.upgrade(autoscaler="hpa", **values)
                pool.settle(2)
            assert seen.results == sorted(seen.results)
            # An HPA that added up the controllers, or multiplied by its replicas, would stay at 2.
            pool.settle(1)

            assert len(prometheus.query('rekindle_desired_agents{pool="hpa"}')) == 2
            assert len(prometheus.query(keda_query(release, values))) == 1
            assert "Scaled" not in release.kubectl("events", "--for", "modelpool/hpa")
        finally:
            release.upgrade(pools={})


def keda_query(release, values):
    values = values | {"autoscaler": "keda", "keda": {"prometheusUrl": "http://prometheus"}}
    only = ["--show-only", "templates/scalers.yaml"]
    scaler = yaml.safe_load(
        helm("template", CHART, "-n", release.namespace, "-f", "-", *only, stdin=values)
    )
    return scaler["spec"]["triggers"][0]["metadata"]["query"]
