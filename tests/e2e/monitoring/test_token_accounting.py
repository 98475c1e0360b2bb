"""Metrics, `usage` and the request log count the same tokens."""

import signal

import pytest

from tests.harness.completions import Stream, random_prompt
from tests.harness.processes import MODEL, named_first
from tests.harness.waiting import wait_for


def counted(agents):
    """Returns the agents' counts of prompt tokens, cached prompt tokens and output tokens."""

    def total(name, **labels):
        return sum(agent.metric(f"rekindle_{name}_tokens_total", **labels) for agent in agents)

    return total("prompt"), total("prompt") - total("prompt", source="computed"), total("output")


def logged(front, request_id):
    record = front.record_of(request_id)
    sources = record["tokens_by_source"]
    assert sum(sources.values()) == record["prompt_tokens"]
    assert record["prompt_tokens"] - sources["computed"] == record["cached_tokens"]
    return record["prompt_tokens"], record["cached_tokens"], record["output_tokens"]


def wait_for_counts(agents, before, added):
    expected = tuple(map(sum, zip(before, added, strict=True)))
    wait_for(lambda: sum(counted(agents)) >= sum(expected), f"the metrics to reach {expected}")
    assert counted(agents) == expected


@pytest.fixture(params=["serve", "controller"])
def deployment(request, cluster, start_server, tiny_model):
    """The process that clients call, and the processes whose metrics count tokens."""
    if request.param == "serve":
        server = start_server(model=tiny_model)
        return server, [server]
    agents = [cluster.agent(tiny_model)]
    return cluster.controller(agents), agents


def test_answers(deployment):
    front, agents = deployment
    for fields, prompt, cached in (
        ({"prompt": random_prompt(1000, 1), "n": 16}, 1000, 0),
        ({"prompt": random_prompt(1000, 1), "n": 16}, 1000, 960),
        ({"prompt": random_prompt(64, 2), "n": 16}, 64, 0),
        ({"prompt": [random_prompt(100, 3), random_prompt(10, 4)], "n": 3}, 110, 0),
        ({"prompt": random_prompt(100, 5), "stop": "e", "max_tokens": 1500, "n": 4}, 100, 0),
        ({"prompt": random_prompt(100, 6), "stop": "e", "max_tokens": 3, "n": 8}, 100, 0),
        ({"prompt": random_prompt(100, 7), "max_tokens": 0, "echo": True}, 100, 0),
    ):
        before = counted(agents)
        body = {"model": MODEL, "max_tokens": 10, "seed": 1, **fields}
        answer = front.post("/v1/completions", body)
        usage = answer["usage"]
        said = usage["prompt_tokens"], usage["prompt_cache_hit_tokens"], usage["completion_tokens"]
        assert said[:2] == (prompt, cached)
        assert logged(front, answer["id"]) == said
        wait_for_counts(agents, before, said)


def test_clients_that_leave(deployment):
    front, agents = deployment
    for seed, read in enumerate((0, 0, 1, 5)):
        before = counted(agents)
        stream = Stream(front.client, random_prompt(1000, seed), 1000)
        if read:
            stream.read(until_tokens=read)
        stream.chunks.close()
        wait_for_counts(agents, before, logged(front, stream.answer.id))


def test_a_stream_that_leaves_a_frozen_agent(cluster, trained_model):
    agents = [cluster.agent(trained_model) for _ in range(2)]
    controller = cluster.controller(agents, "--agent-timeout", "3s")
    stream = Stream(controller.client, random_prompt(70, 1), 120)
    frozen, _ = named_first(agents, stream.read(until_tokens=3).agent)
    frozen.process.send_signal(signal.SIGSTOP)
    answer = stream.read()
    frozen.process.send_signal(signal.SIGCONT)
    assert logged(controller, answer.id) == (70, 0, 120)
    frozen.wait_until_idle()
    wait_for_counts(agents, (0, 0, 0), (70, 0, 120))
