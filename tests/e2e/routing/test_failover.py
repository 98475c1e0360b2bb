"""A stream of the trained model loses its engine, and its answer must not change."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path

import openai
import pytest

from tests.harness.completions import Stream, ask, placements
from tests.harness.processes import named_first
from tests.harness.waiting import PATIENCE_S, wait_for

PROMPT = "The history of the lighthouse begins with a storm. " * 14
LENGTH = 160
PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_DETACH = 0x4206, 0x4207, 17
WAIT_FOR_THREADS = 0x40000000  # This is the kernel's __WALL.


@pytest.fixture(scope="module")
def undisturbed(server):
    answer = ask(server.client, PROMPT, LENGTH)
    assert len(answer.logprobs) == LENGTH
    return answer.content


def begin(controller, agents):
    """Starts a stream, and returns it, the agent that runs it and the other agents."""
    stream = Stream(controller.client, PROMPT, LENGTH)
    return stream, *named_first(agents, stream.read(until_tokens=3).agent)


def check_moved(controller, stream, to, undisturbed):
    answer = stream.read()
    assert answer.content == undisturbed
    assert answer.cached == 0  # The first engine computed the prompt for this very request.
    assert controller.metric("rekindle_failovers_total") == 1
    last = placements(controller, answer)[-1]
    assert last["engine"] == f"{to.name}/engine-0"
    assert 3 <= last["resumed_tokens"] < LENGTH
    assert to.metric("rekindle_prompt_tokens_total") == 0
    record = controller.record_of(answer.id)
    assert set(record["engines"]) == {f"{answer.agent}/engine-0", last["engine"]}
    assert record["tokens_by_source"]["computed"] == record["prompt_tokens"]
    assert record["output_tokens"] == LENGTH


def test_kill(cluster, trained_model, undisturbed):
    agents = [cluster.agent(trained_model) for _ in range(2)]
    controller = cluster.controller(agents)
    stream, first, second = begin(controller, agents)
    first.kill()
    check_moved(controller, stream, second, undisturbed)


def test_the_only_agent_restarts(cluster, trained_model, undisturbed):
    agent = cluster.agent(trained_model)
    controller = cluster.controller([agent], "--engine-wait", "2m")
    stream, _ = begin(controller, [agent])
    # A count that the agent has not confirmed would be sent again to its successor. The controller
    # sends one command at a time, so a later one shows that the prompt's count was confirmed.
    wait_for(lambda: agent.metric("rekindle_prompt_tokens_total"), "the prompt's count")
    controller.post("/v1/cache/prefetch", {"prompt": "Hi"})
    agent.kill()
    again = cluster.agent(trained_model, "--cluster-port", agent.cluster_port)
    check_moved(controller, stream, again, undisturbed)


def test_a_stream_with_nowhere_to_go_ends_in_an_error(cluster, trained_model):
    agent = cluster.agent(trained_model)
    stream, _ = begin(cluster.controller([agent], "--engine-wait", "500ms"), [agent])
    agent.kill()
    with pytest.raises(openai.APIError, match=f"agent {agent.name} was lost"):
        stream.read()


def test_a_step_that_never_ends(cluster, trained_model, undisturbed):
    flags = ("--step-timeout", "4s", "--max-batch-tokens", 32)
    agents = [cluster.agent(trained_model, *flags) for _ in range(2)]
    controller = cluster.controller(agents)
    stream, first, second = begin(controller, agents)
    tasks = Path(f"/proc/{first.process.pid}/task").iterdir()
    (thread,) = [int(task.name) for task in tasks if (task / "comm").read_text() == "cpu-step\n"]
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip("stopping one thread needs ptrace")
    try:
        assert ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
        os.waitpid(thread, WAIT_FOR_THREADS)
        check_moved(controller, stream, second, undisturbed)
        first.wait_for_log("engine-0 is stuck in a step")
        controller.wait_for_engines(1)
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)
    controller.wait_for_engines(2)
    first.wait_until_idle()


def test_a_drain_hands_over_what_is_running_and_what_is_queued(cluster, trained_model):
    """Both answers are too long to finish first, and they must enter a queue that is full."""
    flags = ("--drain-timeout=1h", "--max-num-seqs=1", "--max-queue=1", "--device-cache=128Mi")
    first, second = (cluster.agent(trained_model, *flags) for _ in range(2))
    blockers = [Stream(second.client, "Once", 5000) for _ in range(2)]
    controller = cluster.controller([first, second], "--engine-wait", "0s")
    running, queued = (Stream(controller.client, "Twice", 5000) for _ in range(2))
    assert running.read(until_tokens=3).agent == queued.answer.agent == first.name
    first.stop()
    wait_for(lambda: controller.metric("rekindle_failovers_total") == 2, "both to be accepted")
    for blocker in blockers:
        blocker.chunks.close()
    wait_for(lambda: len(placements(controller, running.answer)) == 2, "the stream to go on")
    past_the_move = placements(controller, running.answer)[1]["resumed_tokens"] + 10
    running.read(until_tokens=past_the_move)
    running.chunks.close()
    assert queued.read(until_tokens=past_the_move).content == running.answer.content


def test_a_drain_finishes_what_cannot_move_and_so_does_a_controller(
    cluster, trained_model, undisturbed
):
    agent = cluster.agent(trained_model, "--drain-timeout", "2m")
    controller = cluster.controller([agent], "--drain-timeout", "2m", "--engine-wait", "0s")
    stream, _ = begin(controller, [agent])
    agent.process.send_signal(signal.SIGTERM)
    controller.wait_for_engines(0)
    with pytest.raises(openai.InternalServerError, match="no engine"):
        ask(controller.client, "New work")
    controller.process.send_signal(signal.SIGTERM)
    assert stream.read().content == undisturbed
    assert (agent.process.wait(PATIENCE_S), controller.process.wait(PATIENCE_S)) == (0, 0)


class Island:
    """A network namespace at the far end of a link that can be cut."""

    def __init__(self):
        self.name = f"rk{os.getpid()}"
        subnet = f"198.18.{os.getpid() % 256}"  # RFC 2544 reserves this range for tests.
        self.near, self.address = f"{subnet}.1", f"{subnet}.2"
        self.launcher = ("ip", "netns", "exec", self.name)

    def ip(self, line):
        subprocess.run(["ip", *line.split()], check=True)

    def join(self):
        self.ip(f"link add {self.name} type veth peer name far netns {self.name}")
        self.ip(f"address add {self.near}/30 dev {self.name}")
        self.ip(f"link set {self.name} up")
        self.ip(f"-n {self.name} address add {self.address}/30 dev far")
        self.set_link("up")

    def set_link(self, state):
        self.ip(f"-n {self.name} link set far {state}")


@pytest.fixture
def island():
    made = Island()
    if subprocess.run(["ip", "netns", "add", made.name]).returncode != 0:
        pytest.skip("network namespaces need root")
    try:
        made.join()
        yield made
    finally:
        subprocess.run(["ip", "link", "delete", made.name])
        made.ip(f"netns delete {made.name}")


def test_a_partition(island, cluster, trained_model, undisturbed, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    token = ("--cluster-token-file", tmp_path / "token")
    far = cluster.agent(trained_model, "--host", island.address, *token, launcher=island.launcher)
    near = cluster.agent(trained_model, *token)
    # The near agent is paused so that the stream starts on the far one.
    near.process.send_signal(signal.SIGSTOP)
    controller = cluster.controller([far, near], "--agent-timeout", "2s", *token)
    controller.wait_for_engines(1)
    stream, first, _ = begin(controller, [far, near])
    assert first is far
    island.set_link("down")
    near.process.send_signal(signal.SIGCONT)
    check_moved(controller, stream, near, undisturbed)
    controller.wait_for_log(f"agent {far.name} is out of service: it was silent for 2s")

    # The far agent comes back with its cache, which the controller learns anew.
    island.set_link("up")
    controller.wait_for_engines(2)
    wait_for(lambda: far.metric("rekindle_requests_running") == 0, "the orphan to end")
    (placed,) = placements(controller, ask(controller.client, PROMPT, 1))
    held = {one["engine"]: one["cached_tokens"]["device"] for one in placed["candidates"]}
    assert held[f"{far.name}/engine-0"] == 128
