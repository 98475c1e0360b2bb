"""A conversation's next turn runs on another node, and finds its KV."""

import re
import signal

import pytest

from tests.harness.cache_files import BLOCK_BYTES
from tests.harness.completions import Stream, ask, random_prompt
from tests.harness.processes import named_first
from tests.harness.waiting import wait_for

DOCUMENT = random_prompt(330, 1)
FOLLOW_UP = DOCUMENT + random_prompt(20, 2)


@pytest.fixture(scope="module")
def cold(server):
    return ask(server.client, FOLLOW_UP, cache_salt="cold").content


def start(cluster, model, *flags):
    agents = [cluster.agent(model, "--slo-ttft", "20s", *flags) for _ in range(2)]
    controller = cluster.controller(agents)
    return controller, *named_first(agents, ask(controller.client, DOCUMENT).agent)


def keep_busy(agent):
    """Takes the agent's only place and fills its queue, for as long as the result is kept."""
    return [Stream(agent.client, "Once", 4000) for _ in range(2)]


def test_through_the_shared_volume(cluster, trained_model, tmp_path, cold):
    shared = tmp_path / "shared"
    controller, first, second = start(cluster, trained_model, "--shared-dir", shared)

    def written():
        return first.transferred_bytes("host", "shared") >= 5 * BLOCK_BYTES

    wait_for(written, "the blocks to be written behind the request")
    first.kill()
    answer = ask(controller.client, FOLLOW_UP)
    assert (answer.agent, answer.cached, answer.content) == (second.name, 320, cold)
    second.wait_for_count("rekindle_prompt_tokens_total", 320, source="shared")


@pytest.mark.parametrize("tiers", [("--nvme-cache", 0), ("--host-cache", 0)], ids=["host", "nvme"])
def test_through_a_peer(cluster, trained_model, tmp_path, cold, tiers):
    (tmp_path / "token").write_text("none")  # The harness's client sends this as its key.
    token = ("--cluster-token-file", tmp_path / "token")
    flags = ("--slo-ttft", "20s", "--max-num-seqs", 1, "--max-queue", 1, *tiers, *token)
    first, second = (cluster.agent(trained_model, *flags) for _ in range(2))
    ask(first.client, DOCUMENT)
    tier = "nvme" if "--host-cache" in tiers else "host"
    wait_for(lambda: first.metric("rekindle_cache_used_bytes", tier=tier) > 7e6, "the blocks")
    _busy = keep_busy(first)
    controller = cluster.controller([first, second], *token)
    answer = ask(controller.client, FOLLOW_UP)
    assert (answer.agent, answer.cached, answer.content) == (second.name, 320, cold)
    second.wait_for_count("rekindle_prompt_tokens_total", 320, source="peer")


@pytest.mark.parametrize("dies", [True, False], ids=["dies", "hangs"])
def test_a_peer_that_is_lost_in_mid_read_is_a_miss(cluster, trained_model, cold, dies):
    flags = ("--slo-ttft", "20s", "--max-num-seqs", 1, "--max-queue", 1)
    first, second = (cluster.agent(trained_model, *flags) for _ in range(2))
    ask(first.client, DOCUMENT)
    _busy = keep_busy(first)
    controller = cluster.controller([first, second], "--agent-timeout", "1m")
    first.process.send_signal(signal.SIGSTOP)
    stream = Stream(controller.client, FOLLOW_UP)
    if dies:
        first.kill()
    answer = stream.read()
    assert (answer.agent, answer.cached, answer.content) == (second.name, 0, cold)
    assert second.cache_errors(tier="peer") > 0


def test_a_drain_loses_no_cached_tokens(cluster, tiny_model, tmp_path):
    """The volume is emptied just before, so only what the drain saves can be found there."""

    def converse(name, drains):
        flags = ("--shared-dir", tmp_path / name, "--device-cache", "256Ki", "--slo-ttft", "20s")
        agents = [cluster.agent(tiny_model, *flags) for _ in range(2)]
        controller = cluster.controller(agents)
        answers = []
        for turn in range(1, 5):
            for user in range(24):
                if drains and (turn, user) == (3, 5):
                    served = [answer.agent for answer in answers]
                    leaving = named_first(agents, max(served, key=served.count))[0]
                    for file in (tmp_path / name).glob("kv1-*/*/*"):
                        file.unlink(missing_ok=True)
                    leaving.stop()
                    assert re.search(r"saved [1-9]\d* blocks", leaving.log())
                answers.append(ask(controller.client, random_prompt(300 * turn, user)))
        return sum(answer.cached for answer in answers), [answer.content for answer in answers]

    undisturbed, texts = converse("calm", drains=False)
    drained, texts_after = converse("drained", drains=True)
    assert undisturbed == 24 * (256 + 576 + 896)
    assert drained >= 0.99 * undisturbed
    assert texts_after == texts
