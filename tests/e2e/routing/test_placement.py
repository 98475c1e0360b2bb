"""Controllers in front of agents: placement, several models, and overload."""

import collections
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness.completions import Stream, ask, placements, random_prompt
from tests.harness.processes import MODEL
from tests.harness.program import run_rekindle
from tests.harness.waiting import wait_for
from tests.harness.web import http


def held(controller, prompt):
    """Returns how many of the prompt's tokens the controller believes each agent to hold.

    It finds that out by sending the prompt, so afterwards one of the agents holds all of it.
    """
    (placed,) = placements(controller, ask(controller.client, prompt, 1))
    return {
        one["engine"].partition("/")[0]: sum(
            one["cached_tokens"][tier] for tier in ("device", "host", "nvme")
        )
        for one in placed["candidates"]
    }


def known_on_a_device(controller, messages):
    """Returns the most tokens of a chat that the controller believes one device to hold.

    It asks with a prefetch, which computes nothing.
    """
    reply = controller.post("/v1/cache/prefetch", {"messages": messages})
    (placed,) = json.loads(controller.get(f"/v1/placements/{reply['id']}"))["placements"]
    return max(one["cached_tokens"]["device"] for one in placed["candidates"])


def test_a_chat_stays_where_it_is_warm_through_any_controller(cluster, trained_model, server):
    # With no lower tiers there is nothing to pull from a peer, so moving would mean computing.
    agents = [cluster.agent(trained_model, "--host-cache", 0, "--nvme-cache", 0) for _ in range(2)]
    first, second = cluster.controller(agents), cluster.controller(agents)
    messages = [{"role": "user", "content": "Tell me of the sea. " * 60}]

    def chat(client):
        return client.chat.completions.with_raw_response.create(
            model=MODEL, messages=messages, max_tokens=8, temperature=0
        )

    opening = chat(first.client)
    messages += [opening.parse().choices[0].message, {"role": "user", "content": "Go on."}]
    wait_for(lambda: known_on_a_device(second, messages[:1]) >= 320, "the agent's report")
    follow_up = chat(second.client)
    assert follow_up.headers["x-rekindle-engine"] == opening.headers["x-rekindle-engine"]
    assert follow_up.parse().usage.prompt_tokens_details.cached_tokens >= 320
    assert follow_up.parse().choices == chat(server.client).parse().choices

    # The controller that did not place the request can report its placement too.
    (placed,) = placements(first, follow_up.parse())
    assert [placed] == placements(second, follow_up.parse())
    warm, cold = placed["candidates"]
    assert placed["engine"] == warm["engine"] == opening.headers["x-rekindle-engine"]
    assert warm["cached_tokens"]["device"] >= 320 and cold["cached_tokens"]["device"] == 0
    assert warm["total_s"] < cold["total_s"]
    terms = ("wait_s", "transfer_s", "compute_s", "memory_s", "interference_s")
    assert warm["total_s"] == pytest.approx(sum(warm[term] for term in terms), abs=1e-5)
    assert placed["predicted_ttft_s"] > 0 and placed["actual_ttft_s"] > 0
    assert second.metric("rekindle_ttft_prediction_ratio_count") == 1
    assert "rekindle_ready_engines" not in agents[0].get("/metrics")


def test_a_new_controller_learns_all_and_a_restarted_agent_gets_no_credit(cluster, tiny_model):
    agent = cluster.agent(tiny_model, "--nvme-cache", 0, "--device-cache", "48Ki")
    old, new = random_prompt(641, 1), random_prompt(641, 2)
    for prompt in (old, new):  # The second pushes the first to the host tier.
        ask(agent.client, prompt)
    controller = cluster.controller([agent])
    assert held(controller, new) == held(controller, old) == {agent.name: 640}

    agent.kill()
    controller.wait_for_engines(0)
    cluster.agent(tiny_model, "--nvme-cache", 0, "--cluster-port", agent.cluster_port)
    assert held(controller, old) == {agent.name: 0}


def test_two_controllers_spread_one_hot_prompt_and_cancelling_leaves_no_load(cluster, tiny_model):
    agents = [cluster.agent(tiny_model, "--max-num-seqs", 8) for _ in range(3)]
    controllers = [cluster.controller(agents) for _ in range(2)]
    shared = random_prompt(256, 0)
    ask(controllers[0].client, shared)

    def start(number):
        return Stream(controllers[number % 2].client, shared + random_prompt(9, number), 1700)

    with ThreadPoolExecutor(12) as pool:
        streams = list(pool.map(start, range(60)))
    counts = collections.Counter(stream.answer.agent for stream in streams)
    assert len(counts) == 3 and max(counts.values()) <= 36, counts
    for stream in streams:
        stream.chunks.close()

    body = json.dumps({"prompt": shared, "max_tokens": 1700, "n": 100, "stream": True}).encode()
    for number in range(20):
        port = controllers[number % 2].port
        with socket.create_connection(("127.0.0.1", port)) as client:
            head = f"POST /v1/completions HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n"
            client.sendall(head.encode() + body)
            assert client.recv(12) == b"HTTP/1.1 200"
    for agent in agents:
        agent.wait_until_idle()

    def sees_no_load(controller):
        (placed,) = placements(controller, ask(controller.client, "Hi", 1))
        return all(one["wait_s"] == 0 for one in placed["candidates"])

    for controller in controllers:
        wait_for(lambda one=controller: sees_no_load(one), "the estimates to return to zero")


@pytest.fixture(scope="module")
def other_model(tiny_model, tmp_path_factory):
    """The tiny model's weights, and so its KV, with a tokenizer in which two words trade ids."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("other") / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocab = tokenizer["model"]["vocab"]
    vocab["cat"], vocab["dog"] = vocab["dog"], vocab["cat"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def test_several_models_share_an_address(cluster, tiny_model, other_model):
    names = {"a": tiny_model, "b": other_model}
    agents = {
        name: cluster.agent(model, "--served-model-name", name, "--pool", f"pool-{name}")
        for name, model in names.items()
    }
    controller = cluster.controller(agents.values(), "--engine-wait", "200ms")
    assert {model.id for model in controller.client.models.list()} == {"a", "b"}
    for name, agent in agents.items():
        answer = ask(controller.client, "cat", model=name)
        assert answer.agent == agent.name
        assert answer.content == ask(agent.client, "cat", model=name).content
        assert controller.metric("rekindle_requests_total", pool=f"pool-{name}", model=name) == 1
    with pytest.raises(openai.NotFoundError, match="this server has: (a, b|b, a)"):
        ask(controller.client, "cat", model="c")
    status, _, body = http(f"{controller.url}/v1/completions", {"prompt": "cat"})
    assert status == 400 and b"model is required" in body

    agents["a"].kill()
    controller.wait_for_engines(1)
    with pytest.raises(openai.InternalServerError, match="no engine for this model"):
        ask(controller.client, "cat", model="a")
    assert ask(controller.client, "cat", model="b").agent == agents["b"].name


def test_a_change_of_model_under_load_fails_nothing_and_mixes_nothing(
    cluster, tiny_model, other_model
):
    old = [cluster.agent(tiny_model) for _ in range(2)]
    controller = cluster.controller(old)
    old_answer = ask(old[0].client, "cat", 200).content
    done = threading.Event()
    answers = []

    def keep_asking(number):
        while not done.is_set():
            answers.append(ask(controller.client, "cat", 200, prompt_cache_key=str(number)).content)

    def wait_for_more():
        count = len(answers)
        wait_for(lambda: len(answers) > count + 8 or any(c.done() for c in callers), "answers")

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_asking, number) for number in range(4)]
        try:
            for agent in old:
                wait_for_more()
                agent.stop()
                new = cluster.agent(other_model, "--cluster-port", agent.cluster_port)
                controller.wait_for_engines(2)
            wait_for_more()
        finally:
            done.set()
    for caller in callers:
        caller.result()
    new_answer = ask(new.client, "cat", 200).content
    assert new_answer != old_answer
    assert set(answers) == {old_answer, new_answer}


def test_a_request_waits_for_an_agent_that_may_have_its_model(cluster, tiny_model):
    agent = cluster.agent(tiny_model)
    agent.stop()
    other = cluster.agent(tiny_model, "--served-model-name", "other")
    controller = cluster.controller([agent, other], "--engine-wait", "2m")
    controller.wait_for_log("is out of service: cannot connect: Connection refused")
    assert http(f"{controller.url}/readyz")[0] == 200
    with ThreadPoolExecutor() as pool:
        known = pool.submit(ask, controller.client, "Hi")
        unknown = pool.submit(ask, controller.client, "Hi", model="typo")
        cluster.agent(tiny_model, "--cluster-port", agent.cluster_port)
    assert known.result().output_tokens == 8
    assert isinstance(unknown.exception(), openai.NotFoundError)


def test_a_flood_gets_429_while_another_tenant_is_served(cluster, trained_model, tmp_path):
    (tmp_path / "keys.yaml").write_text("flood: key-1\nother: key-2\n")
    agent = cluster.agent(
        trained_model, "--max-num-seqs=1", "--max-queue=4", "--device-cache=128Mi"
    )
    controller = cluster.controller([agent], "--api-keys", tmp_path / "keys.yaml")
    flood = controller.client_with("key-1")
    streams = [Stream(flood, "Once", 4000, priority=-1000) for _ in range(5)]
    with pytest.raises(openai.RateLimitError) as refused:
        Stream(flood, "Once")
    assert refused.value.response.headers["retry-after"] == "1"
    record = controller.record_of(refused.value.response.headers["x-request-id"])
    assert (record["status"], record["prompt_tokens"], record["cost_dollars"]) == (429, 0, 0)
    assert http(f"{controller.url}/healthz")[0] == 200

    # The other tenant gets the next place, ahead of four earlier requests of higher priority.
    other = Stream(controller.client_with("key-2"), "Hi", 2)
    streams[0].read(until_tokens=1)
    streams[0].chunks.close()
    assert other.read().output_tokens == 2
    assert agent.metric("rekindle_output_tokens_total", tenant="flood") < 4000
    assert controller.metric("rekindle_requests_total", tenant="flood", code=429) == 1


def test_a_client_that_never_reads_stalls_nobody(cluster, tiny_model):
    agent = cluster.agent(tiny_model)
    controller = cluster.controller([agent])
    fields = {"prompt": "Hi", "max_tokens": 2000, "n": 32, "logprobs": 20, "stream": True}
    body = json.dumps({**fields, "ignore_eos": True}).encode()
    with socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", controller.port))
        slow.sendall(
            b"POST /v1/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body) + body
        )

        def others_are_served_until_it_is_dropped():
            assert ask(controller.client, "Hello").output_tokens == 8
            return controller.metric("rekindle_requests_total", code=499)

        wait_for(others_are_served_until_it_is_dropped, "the slow reader to be dropped")
    agent.wait_until_idle()


def test_a_url_that_names_the_wrong_port_is_explained(cluster, tiny_model):
    agent = cluster.agent(tiny_model)
    cluster.controller([agent.url]).wait_for_log("not an agent's cluster port")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["controller"], "give --agent URL"),
        (["controller", "--agent", "ftp://x"], "must start with http"),
        (["controller", "--agent", "127.0.0.1:1", "--tls-key", "k"], "--tls-key needs --tls-cert"),
        (["controller", "--agent", "node-1.invalid:8001"], "--cluster-token-file is required"),
        (["agent", "m", "--host", "0.0.0.0", "--port", "0"], "--cluster-token-file is required"),
    ],
)
def test_bad_settings_are_named(words, message):
    result = run_rekindle(*words)
    assert result.returncode != 0 and message in result.stderr
