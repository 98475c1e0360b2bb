"""A ModelPool's prices become dollars."""

import re
import time

from pytest import approx

from tests.cluster.installation import at_pod, lasting_caches
from tests.harness.waiting import wait_for

HOUR, MONTH, TIB = 3600, 730 * 3600, 2**40


def dollars(pod, component):
    return at_pod(pod).metric("rekindle_cost_dollars_total", pool="priced", component=component)


def assert_rate(pod, component, expected):
    """Checks the dollars a second that are counted. A late update spoils a try, so it retries."""

    def has_the_rate():
        start, before = time.monotonic(), dollars(pod, component)
        time.sleep(4)
        counted_s = (dollars(pod, component) - before) / expected
        return abs(counted_s - (time.monotonic() - start)) < 1.5

    wait_for(has_the_rate, f"{component} to cost {expected} a second")


def node_to_gpu(agent):
    """Returns the node's cost divided by the GPU's, over the next update of the counters."""

    def counted():
        pattern = r'^rekindle_cost_dollars_total{component="(\w+)".* (\S+)$'
        found = re.findall(pattern, at_pod(agent).text("/metrics"), re.MULTILINE)
        return {component: float(value) for component, value in found}

    before = counted()
    after = wait_for(lambda: (now := counted())["gpu"] > before["gpu"] and now, "the next count")
    return (after["node"] - before["node"]) / (after["gpu"] - before["gpu"])


def test_agents_count_their_equipment_and_the_leader_the_shared_volume(release, start_pool):
    prices = {"gpuHour": "2.50", "sharedTiBMonth": "30"}
    prices["purchase"] = {"node": "40000", "sharedTiB": "2400", "lifetimeYears": 1}
    shared = {"shared": lasting_caches("priced")["shared"]}
    pool = start_pool("priced", prices=prices, cache=shared).settle(1)
    (agent,) = pool.pods()
    assert_rate(agent, "gpu", 2.5 / HOUR)
    whole = 40000 / (12 * 730) / 2.5
    wait_for(lambda: node_to_gpu(agent) == approx(whole, 0.01), "the node's whole price")
    assert dollars(agent, "shared") == 0

    # Two pools on one node divide its price.
    node = {"nodeName": agent["spec"]["nodeName"]}
    other = start_pool("other", prices={"nodeHour": "1"}, pod=node).settle(1)
    wait_for(lambda: node_to_gpu(agent) == approx(whole / 2, 0.01), "half of the node's price")
    other.kubectl("delete")
    wait_for(lambda: node_to_gpu(agent) == approx(whole, 0.01), "the whole price again")

    pool.scale(0)
    pool.settle(0)
    leader, follower = release.leader_and_follower()
    assert_rate(leader, "shared", 256 * 2**20 / TIB * (30 + 2400 / 12) / MONTH)
    assert dollars(follower, "shared") == 0
    assert at_pod(leader).metric("rekindle_priced", pool="priced") == 1
    pool.patch(prices={"sharedTiBMonth": None, "purchase": {"sharedTiB": None}})
    wait_for(lambda: not at_pod(leader).metric("rekindle_priced", pool="priced"), "no price")
