"""Agents, controllers and the API server come and go under load."""

import contextlib
import os
import signal
import socket
import urllib.error
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.cluster.installation import Answer, at_pod, lasting_caches
from tests.cluster.kube import FOLDER, NODES, apply, get, kubectl, manifest, name_of, pods
from tests.cluster.traffic import Conversations, Load
from tests.harness.waiting import wait_for


@contextlib.contextmanager
def staying_warm(release, endpoint, pool):
    """Holds conversations during the block, and checks that it cost them under 1% of their hits."""
    talks = Conversations(endpoint, pool.name)
    # The first turns go straight to the agents. Under so light a load, the controller would leave
    # some of them with no cache to lose.
    agents = [at_pod(pod, 8000, key=release.token()) for pod in pool.pods()]
    for number in range(talks.SESSIONS):
        talks.next_turn(agents[number % len(agents)])
    with Load(talks.next_turn, workers=2, pause=0.3) as load:
        yield
        load.wait_for_more(talks.SESSIONS)
    undisturbed = talks.replay()
    print(f"{sum(load.results)} of {undisturbed} cached tokens, in {len(load.results)} turns")
    assert sum(load.results) >= 0.99 * undisturbed > 0


def without_nvme(name):
    """Returns caches in which only the shared tier and peers keep a stopped agent's sessions."""
    return lasting_caches(name) | {"nvme": {"size": 0}}


def test_sessions_stay_warm_through_an_update_and_a_scale_down(release, endpoint, start_pool):
    # Three agents leave no spare node.
    pool = start_pool("warm", replicas=3, cache=without_nvme("warm")).settle(3)
    old_pods = pool.pod_names()
    with staying_warm(release, endpoint, pool):
        pool.restart()
        assert not pool.settle(3).pod_names() & old_pods

    with staying_warm(release, endpoint, pool):
        pool.scale(2)
        pool.settle(2)


@pytest.mark.exclusive
def test_sessions_stay_warm_through_the_drain_of_a_node(release, endpoint, start_pool):
    pool = start_pool("drained", replicas=2, cache=without_nvme("drained")).settle(2)
    node = min(pool.nodes())
    try:
        with staying_warm(release, endpoint, pool):
            kubectl("drain", node, "--delete-emptydir-data", "--timeout=3m")
            assert pool.settle(2).nodes() == set(NODES) - {node}
    finally:
        kubectl("uncordon", node)
        release.settle()


def test_an_update_keeps_warm_nodes_and_a_scale_down_the_dearest_agent(
    release, endpoint, start_pool
):
    nvme = {"nvme": lasting_caches("choice")["nvme"]}
    pool = start_pool("choice", replicas=2, cache=nvme).settle(2)
    endpoint.chat("choice", "word " * 200)
    warm_nodes = pool.nodes()
    pool.restart()
    assert pool.settle(2).nodes() == warm_nodes
    assert endpoint.chat("choice", "word " * 200).cached >= 192

    # Left to itself, the ReplicaSet would keep the oldest pod.
    dear = max(pool.pods(), key=lambda pod: pod["metadata"]["creationTimestamp"])
    for _ in range(3):
        at_pod(dear, 8000, key=release.token()).chat("choice", "more " * 1000)
    pool.scale(3)
    pool.settle(3).scale(1)
    assert pool.settle(1).pod_names() == {name_of(dear)}


def test_an_upgrade_and_a_new_cluster_token_fail_no_request(release, endpoint, start_pool):
    def give(*tokens):
        apply(
            manifest(
                "v1", "Secret", "given", release.namespace, stringData={"token": "\n".join(tokens)}
            )
        )

    def refuses_old(pod):
        try:
            at_pod(pod, 8000, key=old).chat("rotated")
        except urllib.error.HTTPError as error:
            return error.code == 401

    old, new = release.token(), "new-" + "0123456789" * 4
    pool = start_pool("rotated").settle(1)
    old_pods = pool.pod_names()
    give(old, new)
    try:
        with Load(lambda: endpoint.chat("rotated")) as load:
            release.roll_out(clusterToken={"existingSecret": "given"})
            wait_for(lambda: not pool.pod_names() & old_pods, "the agent to be replaced")
            (agent,) = pool.settle(1).pods()
            give(new)

            def updated():  # A change to a pod makes its kubelet read its Secrets now.
                release.kubectl("annotate", "pod", name_of(agent), f"n{uuid.uuid4().hex}=1")
                return refuses_old(agent)

            wait_for(updated, "the agent to drop the old token")
            load.wait_for_more(10)
    finally:
        pool.scale(0)
        release.roll_out()


def test_a_stream_outlives_its_agents_pod(release, endpoint, start_pool):
    pool = start_pool("deleted", replicas=2, drainTimeout="100ms").settle(2)
    with Load(lambda: endpoint.chat("deleted")) as load:
        stream = endpoint.stream("deleted", max_tokens=16000)
        (victim,) = (one for one in pool.pod_names() if one in stream.headers["x-rekindle-engine"])
        release.kubectl("delete", "pod", victim, "--wait=false")
        assert Answer(stream).usage["completion_tokens"] == 16000
        assert victim not in pool.settle(2).pod_names()
        load.wait_for_more(5)
    controllers = map(at_pod, release.controllers())
    assert sum(one.metric("rekindle_failovers_total", pool="deleted") for one in controllers) > 0


def test_an_update_goes_on_where_a_quota_forbids_a_surge(release, start_pool):
    pool = start_pool("rationed").settle(1)
    old_pods = pool.pod_names()
    release.kubectl("create", "quota", "pods", f"--hard=pods={len(pods(release.namespace))}")
    try:
        quota = f"/api/v1/namespaces/{release.namespace}/resourcequotas/pods"
        wait_for(lambda: get(quota)["status"], "the quota")
        pool.restart()
        assert "exceeded quota" in pool.wait_for_reason("PodRefused")
        assert not pool.settle(1).pod_names() & old_pods
    finally:
        release.kubectl("delete", "quota", "pods")


def test_a_single_agent_surges_to_another_model(endpoint, start_pool):
    def ask():
        answer = endpoint.chat("changing")
        return answer.usage["prompt_tokens"], answer.text

    def serving():
        return pool.read()["status"]["readyReplicas"]

    pool = start_pool("changing").settle(1)
    first = ask()
    with Load(ask) as load, Load(serving) as ready:
        pool.patch(model={"path": "second"})
        pool.settle(1)
        load.wait_for_more(5)
    second = ask()
    assert first[0] != second[0] and first[1] != second[1]
    assert set(load.results) == {first, second}
    assert min(ready.results) == 1


def test_a_single_agent_makes_way_only_if_that_helps_and_no_node_is_coming(
    release, endpoint, start_pool
):
    def confine(pool, labels):
        """Updates the pool, and returns the new pod, which fits no node."""
        pool.patch(podTemplate={"spec": {"nodeSelector": labels}})
        assert "goes on serving" in pool.wait_for_reason("Unschedulable")
        return next(pod for pod in pool.pods() if "nodeName" not in pod["spec"])

    def own_node(pool):
        return {"kubernetes.io/hostname": min(pool.nodes())}

    pools = absent, announced, full = [start_pool(name) for name in ("absent", "announced", "full")]
    old = {pool: pool.settle(1).pod_names() for pool in pools}
    confine(absent, {"arrives": "later"})
    pod = confine(announced, own_node(announced))["metadata"]
    about = {"kind": "Pod"} | {field: pod[field] for field in ("namespace", "name", "uid")}
    event = {"type": "Normal", "reason": "TriggeredScaleUp", "involvedObject": about}
    apply(manifest("v1", "Event", "scale-up", release.namespace, **event))
    with Load(lambda: [endpoint.chat(pool.name) for pool in pools], pause=1):
        # This one is the last to start waiting, so the others have waited longer when it ends.
        confine(full, own_node(full))
        assert not full.settle(1).pod_names() & old[full]
        assert old[absent] < absent.pod_names() and old[announced] < announced.pod_names()

        (spare, *_) = set(NODES) - absent.nodes()
        kubectl("label", "node", spare, "arrives=later")
        assert absent.settle(1).nodes() == {spare}


def refuses_connections(pod):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((pod["status"]["podIP"], 8000)) != 0


def test_the_leader_finishes_its_requests_and_another_takes_over(release, endpoint, start_pool):
    start_pool("steady").settle(1)
    late = start_pool("late", replicas=0).settle(0)
    leader, _ = release.leader_and_follower()
    key = release.key()
    with Load(lambda: endpoint.chat("steady")), ThreadPoolExecutor() as threads:
        held = threads.submit(at_pod(leader, 8000, key=key).chat, "late")
        wait_for(lambda: at_pod(leader).metric("rekindle_desired_agents", pool="late"), "a hold")
        release.kubectl("delete", "pod", name_of(leader), "--wait=false")
        wait_for(lambda: refuses_connections(leader), "the leader to stop listening")
        late.scale(1)
        assert held.result().usage["completion_tokens"] == 16

    # The next leader freezes, and so never gives up its Lease.
    leader, follower = release.leader_and_follower()
    os.kill(process_of(leader), signal.SIGSTOP)
    with Load(lambda: at_pod(follower, 8000, key=key).chat("steady")):
        late.scale(0)
        late.settle(0)
    release.kubectl("delete", "pod", name_of(leader), "--grace-period=0", "--force")
    release.settle()
    with Load(lambda: endpoint.chat("steady")) as load:
        load.wait_for_more(10)


def process_of(pod):
    """Returns the pid of a pod's program. The nodes share this test's PID namespace."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = (process / "comm").read_text() == "rekindle\n"
            if is_ours and f"HOSTNAME={name_of(pod)}\0" in (process / "environ").read_text():
                return int(process.name)
    raise AssertionError(f"{name_of(pod)} has no process")


def api_server_is_ready():
    with contextlib.suppress(OSError):
        return get("/api/v1/namespaces/default")


@pytest.mark.exclusive
def test_routing_goes_on_without_the_api_server_and_watches_recover(release, endpoint, start_pool):
    pool = start_pool("alone").settle(1)
    leader, follower = release.leader_and_follower()
    hold = FOLDER / "hold-apiserver"
    with Load(lambda: endpoint.chat("alone")) as load:
        hold.touch()
        try:
            os.kill(int((FOLDER / "apiserver.pid").read_text()), signal.SIGKILL)
            wait_for(lambda: "no longer leads" in log_of(leader), "the leader's term to end")
            load.wait_for_more(10)
        finally:
            hold.unlink()
            wait_for(api_server_is_ready, "the API server")
        pool.scale(2)
        pool.settle(2)
        for pod in (leader, follower):
            controller = at_pod(pod)
            wait_for(
                lambda: controller.metric("rekindle_ready_engines", pool="alone") == 2,  # noqa: B023
                "each controller to find the new agent",
            )
    # A restarted API server cannot resume a watch, so the controllers had to list again.
    assert "again: too old resource version" in log_of(leader) + log_of(follower)


def log_of(pod):
    return "".join(log.read_text() for log in FOLDER.glob(f"node*/log/pods/*_{name_of(pod)}_*/*/*"))
