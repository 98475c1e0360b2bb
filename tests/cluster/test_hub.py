"""Pools whose model comes from the hub."""

import json

import pytest

from tests.cluster.installation import MODELS, hub_with, lasting_caches
from tests.cluster.kube import pods
from tests.harness.models import files_of
from tests.harness.waiting import wait_for


@pytest.fixture
def hub():
    with hub_with("owner/tiny", MODELS / "first") as running:
        yield running


def test_a_gated_model_is_downloaded_once_for_a_node(release, endpoint, start_pool, hub):
    hub.token = "hf_secret"
    pool = start_pool(
        "hub",
        model={"id": "owner/tiny", "tokenSecret": {"name": "hf"}},
        cache={"nvme": lasting_caches("hub")["nvme"]},
        pod={"containers": [hub.container]},
    )
    assert '"hf" not found' in pool.wait_for_reason("CreateContainerConfigError")
    release.kubectl("create", "secret", "generic", "hf", "--from-literal=token=hf_secret")
    pool.settle(1).scale(0)
    hub.requests.clear()
    pool.settle(0).scale(1)
    assert endpoint.chat("owner/tiny").usage["completion_tokens"] == 16
    assert not [
        request.route
        for request in hub.requests
        if request.command == "GET" and "safetensors" in request.route
    ]


def test_a_model_that_cannot_be_served_is_refused_before_any_agent(release, start_pool, hub):
    def refusal():
        message = pool.wait_for_reason("ModelRefused")

        def only_pod():
            found = pods(release.namespace, "rekindle.dev/resolver=unserved")
            return len(found) == 1 and found[0]["status"]["phase"] == "Succeeded" and found[0]

        assert not wait_for(only_pod, "one pod")["status"]["containerStatuses"][0]["restartCount"]
        assert not pool.pods() and not hub.transfers()
        return message

    served = hub.files
    hub.files = {name: data for name, data in served.items() if "safetensors" not in name}
    pool = start_pool("unserved", model={"id": "owner/tiny"}, pod={"containers": [hub.container]})
    assert "only safetensors" in refusal()

    config = json.loads(served["config.json"]) | {"model_type": "bert"}
    hub.files = served | {"config.json": json.dumps(config).encode()}
    pool.patch(model={"refresh": "1"})
    message = refusal()
    assert message.startswith("owner/tiny cannot be served") and 'model_type = "bert"' in message

    hub.commit, hub.files = "b" * 40, served
    pool.patch(model={"refresh": "2"})
    pool.settle(1)


@pytest.mark.oldest
def test_agents_stay_on_one_commit_until_a_refresh(release, endpoint, start_pool, hub):
    def asked_for():
        routes = [request.route for request in hub.requests]
        return {route.split("/revision/")[1] for route in routes if "/revision/" in route}

    first, second = hub.commit, "b" * 40
    agent = hub.container | {"resources": {"requests": {"cpu": "20m"}}}
    pool = start_pool("pinned", model={"id": "owner/tiny"}, pod={"containers": [agent]}, replicas=0)
    pool.settle(0)
    assert not hub.requests
    pool.scale(1)
    answer = endpoint.chat("pinned").text
    status = pool.settle(1).read()["status"]
    assert (status["commit"], status["resolvedFrom"]) == (first, "owner/tiny@main")
    assert status["modelBytes"] == sum(map(len, hub.files.values()))

    # Neither a new pod nor a new Deployment looks at the branch again.
    hub.requests.clear()
    old_pods = pool.pod_names()
    release.kubectl("delete", "deployment/pinned-agent")
    wait_for(lambda: pool.pod_names() - old_pods, "a new agent")
    old_pods = pool.settle(1).pod_names()
    assert asked_for() == {first}

    pool.patch(model={"revision": "absent"})
    assert "no such revision" in pool.wait_for_reason("AgentFailed")
    hub.commit, hub.files = second, files_of(MODELS / "second")
    pool.patch(model={"revision": None})
    assert pool.settle(1).pod_names() == old_pods
    assert endpoint.chat("pinned").text == answer

    pool.patch(model={"refresh": "today"})
    assert pool.settle(1).read()["status"]["commit"] == second
    assert endpoint.chat("pinned").text != answer
    wait_for(lambda: not pods(release.namespace, "rekindle.dev/resolver"), "the resolvers to go")
